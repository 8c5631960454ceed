//! Shows progress: a bar on a terminal, and elsewhere a line every few seconds.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::time::Instant;

use crate::cli::output::{is_silenced, say};

const LINE_INTERVAL: Duration = Duration::from_secs(3);

/// The bar is cleared on drop.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(label: &'static str, total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => (
                ProgressBar::new(total),
                "{msg} {bar:30} {human_pos}/{human_len}, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{msg} {human_pos}, {elapsed}"),
        };
        if is_silenced() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        Self {
            bar: bar.with_style(style).with_message(label),
            last_line: Instant::now(),
        }
    }

    pub fn advance(&mut self, count: usize) {
        self.bar.inc(count as u64);
        if !self.bar.is_hidden() || self.last_line.elapsed() < LINE_INTERVAL {
            return;
        }

        let label = self.bar.message();
        let done = self.bar.position();
        match self.bar.length() {
            Some(total) => say(format_args!("{label} {done}/{total}")),
            None => say(format_args!("{label} {done}")),
        }
        self.last_line = Instant::now();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
