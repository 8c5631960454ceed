//! Fuzz targets: each feeds bytes to one of ringkv's parsers, and panics if the parser misbehaves.
//!
//! `make test` gives them seeded mutations of their samples, and `make fuzz` hands them to
//! libFuzzer. `formats` has the targets that need no node, and `protocols` those whose input a node
//! carries out. `scripts` calls Lua's libraries.

mod formats;
mod protocols;
mod scripts;
#[cfg(test)]
mod tests;

pub struct Target {
    pub name: &'static str,
    /// Runs one input, and returns whether the parser accepted it.
    pub check: fn(&[u8]) -> bool,
    /// Valid inputs, from which mutations start.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 8] = [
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
    Target {
        name: "memcached",
        check: protocols::memcached,
        samples: protocols::memcached_samples,
    },
    Target {
        name: "script",
        check: scripts::calls,
        samples: scripts::samples,
    },
];
