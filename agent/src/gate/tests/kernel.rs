//! The gate against the real kernel. Each test runs in user, network and PID namespaces of its own, so it needs no
//! privilege, sends nothing outside, and can reset nothing.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use coroner_link::now;
use coroner_protocol::{Guard, Moment, Transport};
use nix::sched::{CloneFlags, unshare};

use super::{LEASE, armed, guard, order};
use crate::{
    gate::{dismantle, firewall::Firewall, keeper::Keeper, machine::Machine, watchdog::Watchdog},
    options::WatchdogOptions,
    state::StateDir,
    volumes::{Backing, Layout},
};

const HOUR: Duration = Duration::from_secs(3600);

fn isolated(test: impl FnOnce()) {
    if std::process::id() == 1 && env::var_os("CORONER_TEST_IS_ISOLATED").is_some() {
        assert!(Machine::claim().is_err(), "a container must not pass for the machine");
        run("ip link set lo up");
        return test();
    }
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env("CORONER_TEST_IS_ISOLATED", "1")
        .env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap()))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

fn run(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn listen(address: &str) -> SocketAddr {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
    address
}

/// The kernel completes a local handshake within the call, so a short wait is enough.
fn passes(target: SocketAddr) -> bool {
    TcpStream::connect_timeout(&target, Duration::from_millis(200)).is_ok()
}

fn gate(targets: &[SocketAddr], deadline: Moment) -> Firewall {
    let mut firewall = Firewall::take_over().unwrap();
    firewall.keep(&targets.iter().copied().collect(), deadline).unwrap();
    firewall
}

#[test]
fn the_gate_shuts_by_its_deadline_with_no_agent_and_only_for_its_targets() {
    isolated(|| {
        let targets = [listen("127.0.0.2:3260"), listen("[::1]:3260")];
        let others = [listen("127.0.0.3:3260"), listen("127.0.0.2:3261"), listen("[::1]:3261")];
        let mut firewall = gate(&targets, now() + HOUR);
        assert!(targets.into_iter().all(passes));
        let deadline = now() + Duration::from_secs(1);
        firewall.keep(&targets.into(), deadline).unwrap();
        drop(firewall);
        thread::sleep(deadline.since(now()));
        assert!(!targets.into_iter().any(passes) && !passes("[::ffff:127.0.0.2]:3260".parse().unwrap()));
        assert!(others.into_iter().all(passes));

        let mut firewall = Firewall::take_over().unwrap();
        assert_eq!(firewall.targets(), targets.into());
        firewall.keep(&targets.into(), now() + HOUR).unwrap();
        assert!(targets.into_iter().all(passes));
        firewall.remove().unwrap();
        assert_eq!(run("nft list ruleset"), "");
    });
}

#[test]
fn a_deadline_that_is_moments_away_never_becomes_an_endless_opening() {
    isolated(|| {
        let targets = [listen("127.0.0.2:3260")].into();
        let mut firewall = Firewall::take_over().unwrap();
        for milliseconds in 95..130 {
            firewall.keep(&targets, now() + HOUR).unwrap();
            firewall.keep(&targets, now() + Duration::from_millis(milliseconds)).unwrap();
            assert!(!run("nft list set inet coroner lease").contains("{ tcp }"), "{milliseconds} ms");
        }
    });
}

#[test]
fn tampering_opens_nothing_while_the_agent_lives_and_is_repaired() {
    isolated(|| {
        let target = listen("127.0.0.2:3260");
        let mut firewall = gate(&[target], Moment::BOOT);
        let intact = run("nft list table inet coroner");
        for tampering in [
            "flush ruleset",
            "flush chain inet coroner output",
            "insert rule inet coroner output accept",
            "flush set inet coroner targets4",
            "add element inet coroner lease '{ tcp }'",
            "add table inet coroner '{ flags dormant; }'",
        ] {
            run(&format!("nft {tampering}"));
            assert!(!passes(target), "{tampering}");
            firewall.keep(&[target].into(), Moment::BOOT).unwrap();
            assert_eq!(run("nft list table inet coroner"), intact, "{tampering}");
        }
    });
}

#[test]
fn the_gate_holds_before_nat_and_for_a_client_in_another_namespace() {
    isolated(|| {
        let service = "127.0.0.9:2049".parse().unwrap();
        listen("127.0.0.2:2050");
        run("nft 'table ip nat { chain out { type nat hook output priority -100; \
             ip daddr 127.0.0.9 tcp dport 2049 dnat to 127.0.0.2:2050; }; }'");
        assert!(passes(service));
        let routed = SocketAddr::new(Ipv4Addr::new(192, 0, 2, 1).into(), listen("0.0.0.0:4420").port());
        let mut firewall = gate(&[service, routed], Moment::BOOT);
        assert!(!passes(service));

        let in_a_pod = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            run("ip link add pod up type veth peer name host netns 1; ip address add 192.0.2.2/24 dev pod
                 nsenter -t 1 -n sh -ec 'ip address add 192.0.2.1/24 dev host; ip link set host up'");
            // A refusal shows that the link is up.
            let refusal = TcpStream::connect_timeout(&SocketAddr::new(routed.ip(), 1), LEASE).unwrap_err();
            assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
            assert!(!passes(routed));
            firewall.keep(&[service, routed].into(), now() + HOUR).unwrap();
            assert!(passes(routed));
        };
        thread::scope(|scope| _ = scope.spawn(in_a_pod));
    });
}

#[test]
fn a_gate_holds_as_many_targets_as_a_large_ceph_cluster_has() {
    isolated(|| {
        let targets: Vec<_> = (0..5000).map(|n| SocketAddr::from(([127, 1, 0, (n % 250) as u8], 6800 + n))).collect();
        let target = listen(&targets[4999].to_string());
        drop(gate(&targets, Moment::BOOT));
        assert!(!passes(target));
        assert_eq!(Firewall::take_over().unwrap().targets(), targets.into_iter().collect());
    });
}

#[test]
fn a_gate_outlasts_restarts_and_unmounts_and_never_opens_once_volumes_have_moved() {
    isolated(|| {
        let (target, late) = (listen("127.0.0.2:3260"), listen("127.0.0.3:3260"));
        let directory = tempfile::tempdir().unwrap();
        let dir = StateDir::new(directory.path());
        let new_agent = |guard: &Guard, mounted: &[SocketAddr]| {
            let backing = Backing::remote(Transport::Iscsi, mounted.iter().copied());
            let volumes = [("a-pod".into(), [("data".into(), Ok(backing))].into())].into();
            let mut keeper = Keeper::new(Watchdog::new(WatchdogOptions::default(), dir.watchdog_marker()));
            keeper
                .keep(&guard.directive(), Arc::new(Layout { volumes, taken: now() + HOUR, ..Layout::default() }))
                .gated
        };
        let mut unarmed = guard();
        order(&mut unarmed, false, false, now());
        let mut fenced = armed(now());
        fenced.forfeit();

        assert_eq!(new_agent(&fenced, &[target]), [target].into());
        assert_eq!(new_agent(&fenced, &[]), [target].into());
        assert_eq!(new_agent(&guard(), &[]), [].into());
        assert!(!passes(target), "an agent that has lost its state opened the gate");
        new_agent(&unarmed, &[target]);
        assert_eq!(run("nft list ruleset"), "");

        new_agent(&fenced, &[target]);
        for armed in [false, true] {
            order(&mut fenced, armed, true, now());
            new_agent(&fenced, &[late]);
            assert!(!passes(target) && passes(late));
        }
        dismantle(&dir).unwrap();
        new_agent(&fenced, &[target]);
        assert_eq!(run("nft list ruleset"), "");
    });
}
