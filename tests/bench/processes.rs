//! What Linux says about other processes.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{Pid, getpgid};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// What the processes of one program used, together.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_mib: f64,
}

/// The memory of a process group in MiB, with each shared page counted in shares (PSS).
pub(crate) fn memory_of_group(group: u32) -> f64 {
    members(group)
        .filter_map(|pid| memory_field_in_mib(pid, "smaps_rollup", "Pss:"))
        .sum()
}

/// The CPU time that a process group has used so far, in seconds.
pub(crate) fn cpu_of_group(group: u32) -> f64 {
    members(group).filter_map(cpu_seconds).sum()
}

/// All that a process has written so far, to files and to sockets.
pub(crate) fn bytes_written(pid: u32) -> Result<f64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/io"))?;
    Ok(counters
        .lines()
        .find_map(|line| line.strip_prefix("wchar: "))
        .context("Linux does not report it")?
        .parse()?)
}

/// Watches every process of `program` while `work` runs.
pub(crate) fn watch<T>(program: &Path, work: impl FnOnce() -> Result<T>) -> Result<Usage> {
    let program = program.canonicalize()?;
    let done = AtomicBool::new(false);
    let sample = || {
        let mut cpu = HashMap::new();
        let mut peak_mib = 0f64;
        while !done.load(Ordering::Relaxed) {
            for pid in all_processes().filter(|pid| {
                fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == program)
            }) {
                cpu.extend(cpu_seconds(pid).map(|seconds| (pid, seconds)));
                peak_mib =
                    peak_mib.max(memory_field_in_mib(pid, "status", "VmHWM:").unwrap_or_default());
            }
            std::thread::sleep(SAMPLE_INTERVAL);
        }
        Usage {
            cpu_seconds: cpu.values().sum(),
            peak_mib,
        }
    };
    std::thread::scope(|scope| {
        let sampler = scope.spawn(sample);
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        outcome.map(|_| sampler.join().unwrap_or_default())
    })
}

fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
}

fn members(group: u32) -> impl Iterator<Item = Pid> {
    all_processes().filter(move |pid| getpgid(Some(*pid)) == Ok(Pid::from_raw(group.cast_signed())))
}

/// Reads the process's own clock. `/proc` rounds down to ticks of 10 ms, which is too coarse for
/// a short process.
#[cfg(target_os = "linux")]
fn cpu_seconds(pid: Pid) -> Option<f64> {
    let clock = nix::time::clock_getcpuclockid(pid).ok()?;
    Some(Duration::from(clock.now().ok()?).as_secs_f64())
}

#[cfg(not(target_os = "linux"))]
fn cpu_seconds(_: Pid) -> Option<f64> {
    None
}

fn memory_field_in_mib(pid: Pid, file: &str, key: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    let kib: f64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kib / 1024.0)
}
