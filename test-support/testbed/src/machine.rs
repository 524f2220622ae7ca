//! Simulates machines that can be cut off from the network, with network namespaces. This needs Linux, `ip`, `unshare`
//! and `nsenter`.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

/// The address of this process, which every machine can reach.
pub const HUB: &str = "10.0.0.1";
const ISOLATED_VARIABLE: &str = "TESTBED_IS_ISOLATED";

pub struct Machine {
    name: String,
    pub address: String,
}

/// Runs a command line, which is split at spaces without any quoting. Panics if the command fails.
pub fn system(line: &str) {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap_or_default()).args(words).status();
    assert!(status.is_ok_and(|status| status.success()), "`{line}` failed");
}

pub fn is_isolated() -> bool {
    std::env::var_os(ISOLATED_VARIABLE).is_some()
}

/// Re-executes this program in its own network and mount namespaces, which affect nothing else and end with the
/// program.
pub fn isolate() {
    if !is_isolated() {
        let mut unshare = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            unshare.arg("--map-root-user");
        }
        unshare.args(["--net", "--mount"]);
        let error = unshare
            .arg(std::env::current_exe().expect("it has a path"))
            .args(std::env::args().skip(1))
            .env(ISOLATED_VARIABLE, "1")
            .exec();
        panic!("cannot run unshare: {error}");
    }
    system("mount -t tmpfs none /run");
    system("ip link set dev lo up");
    system("ip link add name hub address 02:00:00:00:00:01 type bridge");
    system(&format!("ip address add {HUB}/24 dev hub"));
    system("ip link set dev hub up");
}

impl Machine {
    pub(crate) fn new() -> Self {
        static NEXT_NUMBER: AtomicU8 = AtomicU8::new(2);
        assert!(is_isolated(), "machines are made only in a network of their own");
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let (name, address) = (format!("machine{number}"), format!("10.0.0.{number}"));
        system(&format!("ip netns add {name}"));
        system(&format!("ip link add name {name} up master hub type veth peer name cable netns {name}"));
        for arguments in [&format!("address add {address}/24 dev cable"), "link set dev cable up", "link set dev lo up"]
        {
            system(&format!("nsenter --net=/run/netns/{name} ip {arguments}"));
        }
        Self { name, address }
    }

    /// Connects or disconnects the machine. While it is disconnected, its packets are dropped and neither side is
    /// notified.
    pub fn set_connected(&self, plugged: bool) {
        system(&format!("ip link set dev {} {}", self.name, if plugged { "master hub" } else { "nomaster" }));
    }

    pub(crate) fn command(&self, program: &Path, folder: &Path) -> Command {
        let mut command = crate::command(Path::new("nsenter"), folder);
        command.arg(format!("--net=/run/netns/{}", self.name)).arg(program);
        command
    }
}
