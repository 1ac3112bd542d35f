//! Reading the settings file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, ensure};
use coroner_core::Settings;

/// As much as a ConfigMap holds, since each BMC takes some lines.
const LARGEST_FILE: u64 = 1024 * 1024;
/// Both are counted with every alias expanded. A BMC takes about 15 values.
const MOST_VALUES: usize = 200_000;
const MOST_TEXT: usize = 4 * 1024 * 1024;

pub fn load(path: &Path) -> anyhow::Result<Settings> {
    let read = || {
        let mut text = String::new();
        let length = File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
        ensure!(length as u64 <= LARGEST_FILE, "the file is larger than {LARGEST_FILE} bytes");
        parse(&text)
    };
    read().with_context(|| format!("bad settings in {}", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Settings> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MOST_VALUES,
            max_total_scalar_bytes: MOST_TEXT,
            // Or many BMCs could not share one CA.
            enforce_alias_anchor_ratio: false,
        },
    };
    // Through JSON values, so that an error can be given the path of its setting.
    let value: Option<serde_json::Map<_, _>> = serde_saphyr::from_str_with_options(text, options)?;
    // A file that was cut short must not turn `observe` into `enforce`.
    let value = value.context("the file is empty; write `{}` for the defaults")?;
    let settings: Settings = serde_path_to_error::deserialize(serde_json::Value::Object(value))?;
    settings.validate()?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use coroner_core::{Delay, Mode};

    use super::*;

    #[test]
    fn the_defaults_must_be_asked_for() {
        assert!(parse("# nothing\n").is_err());
        assert_eq!(parse("{}").unwrap(), Settings::default());
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let settings = parse("\u{feff}mode: release\r\ndeleteNodeAfter: never\r\n").unwrap();
        assert_eq!((settings.mode, settings.delete_node_after), (Mode::Release, Delay::Never));
    }

    #[test]
    fn a_bad_setting_is_named_with_what_is_allowed() {
        let cases = [
            ("mode: enfroce", ["mode", "`enforce`, `release`, `observe`"]),
            ("leese: 5s", ["leese", "`lease`"]),
            ("lease: soon", ["lease", "`5s`"]),
            ("lease: 5", ["lease", "`5s`"]),
            ("lease: 1s", ["lease", "from 4s to 5m"]),
            ("deleteNodeAfter: -1h", ["deleteNodeAfter", "`never`"]),
            ("mode: release\nmode: enforce", ["mode", "duplicate"]),
        ];
        for (text, expected) in cases {
            let message = format!("{:#}", parse(text).unwrap_err());
            assert!(expected.iter().all(|part| message.contains(part)), "{text}: {message}");
        }
    }
}
