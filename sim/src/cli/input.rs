//! Where scripts come from: scenario files and seeds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::generate::{Mode, draw_in};
use crate::script::Script;

const MAX_FILE: u64 = 16 << 20;

/// The script that a seed draws.
pub fn drawn(mode: Mode, seed: u64, nodes: Option<usize>) -> Script {
    draw_in(mode, seed, nodes)
        .parse()
        .expect("a drawn script is well formed")
}

/// Reads a scenario file. The error is the message for the user.
pub fn load(path: &Path) -> Result<Script, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!("a scenario has at most {} MiB", MAX_FILE >> 20));
    }
    let source = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or("it is not UTF-8 text; save it as UTF-8")?;
    source.parse::<Script>().map_err(|error| error.to_string())
}
