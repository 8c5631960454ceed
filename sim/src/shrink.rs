//! Cuts a failing script down to the fewest steps that still break the same promise.

use ringkv::internal::Bug;

use crate::run::Run;
use crate::script::{Line, Script, Step};
use crate::violation::{Promise, Violation};

/// Returns the text of the shorter script.
pub fn shrink(script: &Script, violation: &Violation, bug: Option<Bug>) -> String {
    let wanted = identity(script, violation);
    shrink_while(script, |script| {
        Run::of(script, bug)
            .violation
            .is_some_and(|found| identity(script, &found) == wanted)
    })
}

/// What makes two failures the same one. Leaving out steps soon fails some expectation or other, so
/// for an expectation the text of its line must match too.
fn identity<'a>(script: &'a Script, violation: &Violation) -> (Promise, Option<&'a str>) {
    let line = script
        .lines
        .iter()
        .find(|line| Some(line.number) == violation.line);
    (
        violation.promise,
        line.filter(|_| violation.promise == Promise::Expectation)
            .map(|line| &*line.text),
    )
}

/// Leaves out ever shorter stretches of the script for as long as it still `fails`, until no single
/// piece can go.
fn shrink_while(script: &Script, fails: impl Fn(&Script) -> bool) -> String {
    // A step that demands progress stays with the one before it, which ends the faults. Without
    // that one it would fail, and the nodes would not be to blame.
    let belong_together = |_: &Line, next: &Line| {
        matches!(
            next.step,
            Step::Probe | Step::Settle | Step::Converge | Step::GcEpochs(_)
        )
    };
    let mut pieces: Vec<_> = script.lines.chunk_by(belong_together).collect();
    let text = |pieces: &[&[Line]]| {
        let mut text = format!("{}\n", script.head);
        for line in pieces.iter().copied().flatten() {
            text += &line.text;
            text.push('\n');
        }
        text
    };

    let mut stretch = pieces.len().div_ceil(2).max(1);
    loop {
        let before = pieces.len();
        for start in (0..before).step_by(stretch).rev() {
            let end = pieces.len().min(start + stretch);
            let shorter = [&pieces[..start], &pieces[end..]].concat();
            if text(&shorter).parse().is_ok_and(|script| fails(&script)) {
                pieces = shorter;
            }
        }
        if stretch == 1 && pieces.len() == before {
            return text(&pieces);
        }
        stretch = stretch.div_ceil(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_just_the_lines_that_the_failure_needs() {
        let source = "cluster nodes=3\nwait 1s\njoin n4\ncrash n1\nheal\ncrash n4\nwait 2s\nrecover\nconverge\n";
        let has = |script: &Script, text: &str| script.lines.iter().any(|line| line.text == text);
        let shrunk = shrink_while(&source.parse().unwrap(), |script| {
            has(script, "crash n4") && has(script, "converge")
        });
        assert_eq!(
            shrunk,
            "cluster nodes=3\njoin n4\ncrash n4\nrecover\nconverge\n"
        );
    }
}
