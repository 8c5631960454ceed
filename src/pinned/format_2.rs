//! Messages of level 2, which `ringkv-sim samples` has picked. Each must still be read, and written back the same.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Request, Response};
use crate::quic::frame::{self, Frame, HEADER, Style};
use crate::transport::{Call, Reply};

fn assert_round_trip<T: Serialize + DeserializeOwned>(line: usize, bytes: &[u8], style: Style) {
    let message: T = frame::decode(bytes).unwrap_or_else(|error| panic!("line {line}: {error}"));
    let written = Frame::new(&message, style).unwrap();
    assert!(written.bytes()[HEADER..] == *bytes, "line {line} changes");
}

#[test]
fn every_sample_keeps_its_bytes() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/2/messages.txt");
    let samples = std::fs::read_to_string(path).unwrap();
    assert!(samples.lines().count() > 100);
    for (sample, line) in samples.lines().zip(1..) {
        let (kind, hex) = sample.split_once(' ').unwrap();
        let byte_at = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes = Vec::from_iter((0..hex.len()).step_by(2).map(byte_at));
        match kind {
            "call" => assert_round_trip::<Call>(line, &bytes, Style::Positional),
            "reply" => assert_round_trip::<Reply>(line, &bytes, Style::Positional),
            "request" => assert_round_trip::<Request>(line, &bytes, Style::Named),
            "response" => assert_round_trip::<Response>(line, &bytes, Style::Named),
            _ => panic!("line {line} is of no known kind"),
        }
    }
}
