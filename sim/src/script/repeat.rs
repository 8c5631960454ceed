//! Expands the `repeat` ... `end` loops of a script.

use super::ScriptError;
use super::words::{Words, number};

const MAX_STEPS: usize = 200_000;

/// A line's text, and its number in the source.
pub struct SourceLine {
    pub number: usize,
    pub text: String,
}

/// A `repeat` whose `end` is still to come.
struct OpenLoop {
    line: usize,
    times: usize,
    /// Where its body begins among the expanded lines.
    start: usize,
}

/// Replaces each loop by copies of its body, in which `$i` is the number of the copy.
pub fn expand(lines: impl Iterator<Item = SourceLine>) -> Result<Vec<SourceLine>, ScriptError> {
    let mut expanded = Vec::<SourceLine>::new();
    let mut open_loops = Vec::new();
    for line in lines {
        let mistake = ScriptError::at(line.number);
        let mut words = Words::of(&line.text);
        match words.optional() {
            Some("repeat") => {
                let count = words.next("the count").map_err(&mistake)?;
                open_loops.push(OpenLoop {
                    line: line.number,
                    times: number(1..=MAX_STEPS)(count).map_err(&mistake)?,
                    start: expanded.len(),
                });
            }
            Some("end") => {
                let Some(OpenLoop { times, start, .. }) = open_loops.pop() else {
                    return Err(mistake("`end` has no `repeat`".into()));
                };
                let body = expanded.split_off(start);
                if expanded.len() + body.len() * times > MAX_STEPS {
                    return Err(mistake(format!("a script has at most {MAX_STEPS} steps")));
                }
                for copy in (1..=times).map(|copy| copy.to_string()) {
                    expanded.extend(body.iter().map(|line| SourceLine {
                        number: line.number,
                        text: line.text.replace("$i", &copy),
                    }));
                }
            }
            _ => {
                expanded.push(line);
                continue;
            }
        }
        words.finish().map_err(mistake)?;
    }

    match open_loops.pop() {
        Some(open) => Err(ScriptError::at(open.line)(
            "this `repeat` has no `end`".into(),
        )),
        None => Ok(expanded),
    }
}
