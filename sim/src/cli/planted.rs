//! Planted bugs: finding one by its name, and showing that the checkers catch each.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use parking_lot::Mutex;
use ringkv::internal::Bug;

use crate::run::Run;
use crate::script::Script;
use crate::sweep::sweep;
use crate::violation::Promise;

/// A seed that caught a bug, and the promise that was broken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Catch {
    pub seed: u64,
    pub promise: Promise,
}

/// Fails unless the planted bugs were compiled in.
pub fn ensure_built_in() -> Result<(), String> {
    if cfg!(planted_bugs) {
        Ok(())
    } else {
        Err("this build has no planted bugs; `make planted` makes one".into())
    }
}

/// Parses the argument of `--plant`.
pub fn parse_bug(name: &str) -> Result<Bug, String> {
    ensure_built_in()?;
    Bug::from_name(name).ok_or_else(|| format!("the bugs are {:?}", Bug::ALL))
}

/// Whether the file is named after the bug, as `scan-past-cut.sim` is after `ScanPastCut`.
pub fn is_named_after(file: &Path, bug: Bug) -> bool {
    let Some(stem) = file.file_stem() else {
        return false;
    };
    let stem = stem.to_string_lossy().replace('-', "");
    bug.names()
        .iter()
        .any(|name| name.eq_ignore_ascii_case(&stem))
}

/// Plays the seeds' scripts until one catches the bug: it fails with the bug, and passes without.
pub fn catch(bug: Bug, seeds: Range<u64>, script: impl Fn(u64) -> Script + Sync) -> Option<Catch> {
    let catches = Mutex::new(Vec::new());
    sweep(seeds, |seed| {
        let script = script(seed);
        if let Some(violation) = Run::of(&script, Some(bug)).violation
            && Run::of(&script, None).violation.is_none()
        {
            let promise = violation.promise;
            catches.lock().push(Catch { seed, promise });
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    catches.into_inner().into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scenario_may_be_named_after_a_bug_or_its_alias() {
        let matches = |file: &str| is_named_after(Path::new(file), Bug::DropFallbackCopy);
        assert!(matches("scenarios/drop-fallback-copy.sim"));
        assert!(matches("scenarios/drop-stand-in-copy.sim"));
        assert!(!matches("scenarios/scan-past-cut.sim"));
    }
}
