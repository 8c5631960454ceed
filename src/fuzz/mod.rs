//! ringkv's own parsers, each as a function that panics if some input makes it misbehave.
//!
//! `make test` gives them seeded mutations of their samples, and `make fuzz` hands them to libFuzzer.

mod formats;
mod protocols;
#[cfg(test)]
mod tests;

pub struct Target {
    pub name: &'static str,
    /// Tells whether the parser took the input.
    pub check: fn(&[u8]) -> bool,
    /// Input that it takes.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 6] = [
    Target {
        name: "context",
        check: formats::context,
        samples: formats::contexts,
    },
    Target {
        name: "cursor",
        check: formats::cursor,
        samples: formats::cursors,
    },
    Target {
        name: "peer",
        check: formats::peer_frame,
        samples: formats::peer_frames,
    },
    Target {
        name: "backup",
        check: formats::backup,
        samples: formats::backups,
    },
    Target {
        name: "native",
        check: protocols::native,
        samples: protocols::native_samples,
    },
    Target {
        name: "resp",
        check: protocols::resp,
        samples: protocols::resp_samples,
    },
];
