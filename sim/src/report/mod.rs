//! A run as one page that needs no script and no other file.

mod bands;
mod charts;
mod markup;

use std::fmt::Write;

use markup::escape;

use crate::run::Run;

/// The report's HTML.
pub fn page(run: &Run, title: &str) -> String {
    let title = escape(title);
    let verdict = match run.failure() {
        Some(failure) => format!("<pre class=failure>{}</pre>", escape(&failure)),
        None => "<p class=passed>Every promise held.</p>".into(),
    };
    let mut steps = String::new();
    for (time, text, _) in run.notes.steps() {
        let _ = write!(
            steps,
            "<tr><td>{:.3} s<td><code>{}</code>",
            time.as_secs_f64(),
            escape(text)
        );
    }
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\
         <meta name=viewport content='width=device-width, initial-scale=1'>\
         <title>ringkv-sim: {title}</title><style>{}</style>\
         <h1>ringkv-sim: {title}</h1>{verdict}{}\
         <h2>Summary</h2><pre>{}</pre><h2>Steps</h2><table>{steps}</table></html>\n",
        include_str!("style.css"),
        charts::all(run),
        escape(&run.summary()),
    )
}
