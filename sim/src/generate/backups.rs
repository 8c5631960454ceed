//! Backups and a restore under faults, while no client writes.

use super::faults::FAULTS_BESIDE_BACKUPS;
use super::generator::Generator;
use crate::rng::Rng;

/// The commands and the faults begin within this many milliseconds.
const LATEST_MILLIS: usize = 1500;
/// What a limited token may have. Each has some keys of a namespace or two.
const PREFIXES: [&str; 6] = ["k", "k1", "d", "film", "book0-k", "versions"];

/// The lines, up to the convergence at which they are judged.
pub fn back_up_and_restore(generator: &mut Generator, rng: &Rng) -> String {
    let backup = || match rng.pick(&PREFIXES).filter(|_| rng.chance(30)) {
        Some(prefix) => format!("backup prefix={prefix}"),
        None => "backup".into(),
    };
    let mut kinds = rng.shuffled(FAULTS_BESIDE_BACKUPS.into());
    kinds.truncate(rng.between(1..=4));

    // Before the faults, so that one which awaits a call meets theirs.
    generator.at(rng.between(0..=LATEST_MILLIS / 2), "restore &".into());
    for _ in 0..2 {
        generator.at(rng.between(200..=LATEST_MILLIS), backup() + " &");
    }
    generator.schedule_faults(&kinds, LATEST_MILLIS);
    let faults = generator.cut_era(2 * LATEST_MILLIS);
    format!(
        "clients 0\nconverge\n{} -> any\n{faults}wait 1s\nrecover\nconverge\n",
        backup()
    )
}
