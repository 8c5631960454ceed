//! libFuzzer on the target that `FUZZ` names. Its samples are first written to the directory
//! `CORPUS`.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use ringkv::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ").unwrap_or_default();
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .expect("FUZZ names a target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = env::var("CORPUS").expect("CORPUS names a directory");
        for (number, sample) in (TARGET.samples)().iter().enumerate() {
            fs::write(format!("{corpus}/sample-{number}"), sample).expect("the corpus is writable");
        }
    },
    |input: &[u8]| {
        (TARGET.check)(input);
    }
);
