//! The fuzz target for scripts. `calls.lua` reads the input as a series of calls, of any function that
//! a script can reach, with edge values for arguments.
//!
//! libFuzzer's limits on one input's time and on one allocation tell if a script overruns its own.

use super::protocols::converse;

const DRIVER: &[u8] = include_bytes!("calls.lua");

/// Returns whether the script ran to its end.
pub fn calls(input: &[u8]) -> bool {
    let mut command = b"*5\r\n".to_vec();
    for word in [b"EVAL", DRIVER, b"1", b"k", input] {
        command.extend(format!("${}\r\n", word.len()).bytes());
        command.extend([word, b"\r\n"].concat());
    }
    let reply = converse(&command);
    assert!(!String::from_utf8_lossy(&reply).contains("broken off"));
    reply.starts_with(b":")
}

/// Between them they call every function.
pub fn samples() -> Vec<Vec<u8>> {
    let texts: [&[u8]; 5] = [
        b"(%a+)[^,]-%b()%f[%w]%1$",
        br#"{"a":[1.5e3,null,"\u00e9"]}"#,
        b"\x82\xa1a\x93\x01\xc3\xcd\x01\x02\x01\xc0",
        b">!4I2c0sdx",
        b"%5.2f %q %s",
    ];
    let sample = |first: u8| {
        let text = texts[usize::from(first) % texts.len()];
        let argument = [&[255, text.len() as u8], text].concat();
        let call = |function| [&[function, 2], &argument[..], &argument[..]].concat();
        (first..first + 8).flat_map(call).collect()
    };
    (0..120).step_by(8).map(sample).collect()
}
