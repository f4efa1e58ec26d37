//! The process's own metrics, under the names that Prometheus' client libraries give them.

use std::fs;
use std::time::SystemTime;

use metrics::{describe_gauge, gauge};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::set;

pub fn start() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    set(
        "process_start_time_seconds",
        "When the process started, in Unix time",
        now.as_secs_f64(),
    );
    describe_gauge!(
        "lostwax_build_info",
        "Always 1, with the release as a label"
    );
    gauge!("lostwax_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
}

/// What /proc does not tell is left out.
pub fn measure() {
    if let Some(bytes) = resident_bytes() {
        set(
            "process_resident_memory_bytes",
            "Resident memory",
            bytes as f64,
        );
    }
    if let Ok(files) = fs::read_dir("/proc/self/fd") {
        set(
            "process_open_fds",
            "Open files and sockets",
            files.count() as f64,
        );
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        set(
            "process_max_fds",
            "The limit on open files and sockets",
            limit as f64,
        );
    }
}

/// Written out here, since the `metrics` crate's counters hold only whole numbers.
pub fn cpu_time() -> String {
    const NAME: &str = "process_cpu_seconds_total";
    let time = clock_gettime(ClockId::ProcessCPUTime);
    format!(
        "# HELP {NAME} CPU time of all threads\n# TYPE {NAME} counter\n{NAME} {}.{:09}\n",
        time.tv_sec, time.tv_nsec
    )
}

fn resident_bytes() -> Option<usize> {
    let sizes = fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * page_size())
}
