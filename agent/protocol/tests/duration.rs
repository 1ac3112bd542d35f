use std::time::Duration;

use coroner_protocol::duration::parse;

#[test]
fn every_duration_that_is_written_reads_back() {
    let of_every_size = (0..64).map(|bits| Duration::new(u64::MAX >> bits, 123_456_789));
    for duration in of_every_size.chain([Duration::ZERO, Duration::MAX]) {
        assert_eq!(parse(&humantime::format_duration(duration).to_string()), Ok(duration));
    }
}

#[test]
fn text_means_what_it_does_to_humantime() {
    for text in ["1h30m", " 1 h 30 min ", "1.5h2s", "5µs1ns", "0", "", "5", "1h5", "s", "-1h", "1h,2m", "soon"] {
        assert_eq!(parse(text).ok(), humantime::parse_duration(text).ok(), "{text}");
    }
}

#[test]
fn a_sum_that_overflows_is_an_error() {
    for rest in ["1000ms", "1s", "999999999ns 1ns", "0.5s 0.5s"] {
        assert!(parse(&format!("{}s {rest}", u64::MAX)).is_err(), "{rest}");
    }
}
