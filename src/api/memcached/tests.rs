//! Properties of the parser.

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;

use super::command::{Command, Line, Mode, Store};
use super::item::Labels;
use super::parser::{MAX_GET_LINE, MAX_LINE, Parser};
use crate::protocol::MAX_VALUE;

/// The commands up to the first that ends the connection, when the input comes in pieces of this length.
fn parse(input: &[u8], piece: usize) -> Vec<Line> {
    let mut parser = Parser::default();
    let mut buffer = BytesMut::new();
    let mut lines = Vec::new();
    for piece in input.chunks(piece) {
        buffer.extend_from_slice(piece);
        while let Some(line) = parser.next(&mut buffer) {
            let is_last = line.command == Command::Quit;
            lines.push(line);
            if is_last {
                return lines;
            }
        }
        assert!(buffer.len() <= parser.room_needed());
    }
    lines
}

fn commands(input: &[u8]) -> Vec<Command> {
    parse(input, usize::MAX)
        .into_iter()
        .map(|it| it.command)
        .collect()
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let known = "get|gets|gat|set|cas|add|incr|delete|ms|mg|ma|md|mn|noreply|T1|b|v|O1|k|0|1|2|5|-1|4294967295";
    let words = prop::sample::select(Vec::from_iter(
        known.split('|').map(|it| it.as_bytes().to_vec()),
    ));
    let ends = prop::sample::select(vec![" ", " ", " ", "\r\n", "\n", ""]);
    let fragment = (prop_oneof![9 => words, 1 => vec(any::<u8>(), 0..4)], ends);
    let joined = |(word, end): (Vec<u8>, &str)| [&word, end.as_bytes()].concat();
    vec(fragment.prop_map(joined), 0..60).prop_map(|it| it.concat())
}

proptest! {
    #[test]
    fn the_commands_do_not_depend_on_how_the_input_is_cut(input in fragments(), piece in 1..20_usize) {
        prop_assert_eq!(parse(&input, piece), parse(&input, usize::MAX));
    }

    #[test]
    fn a_value_is_stored_as_it_is_whatever_it_holds(value in fragments(), flags: u32, noreply: bool, piece in 1..50_usize) {
        let header = format!("add k {flags} 7 {}{}\r\n", value.len(), if noreply { " noreply" } else { "" });
        let input = [header.as_bytes(), &value, b"\r\nmn\r\n"].concat();
        let store = Store { mode: Mode::Add, key: "k".into(), flags, exptime: 7, token: None, bytes: value.into() };
        let next = Line { command: Command::Fixed("MN"), noreply: false };
        prop_assert_eq!(parse(&input, piece), [Line { command: Command::Store(store), noreply }, next]);
    }

    #[test]
    fn the_value_of_a_refused_line_never_runs(value in fragments(), header in "(set k x 0|ms k|cas k 0 0) #( Z9)?") {
        prop_assume!(header != "ms k #");
        let header = header.replace('#', &value.len().to_string());
        let input = [header.as_bytes(), b"\r\n", &value, b"\r\nmn\r\n"].concat();
        let found = commands(&input);
        prop_assert!(matches!(found[..], [Command::Fixed(_), Command::Fixed("MN")]), "{found:?}");
    }

    #[test]
    fn labels_come_back_from_their_media_type(flags: u32, is_stale: bool, is_won: bool) {
        let labels = Labels { flags, is_stale, is_won };
        prop_assert_eq!(Labels::of(labels.on(Bytes::new()).content_type.as_deref()), labels);
    }
}

#[test]
fn what_is_past_a_limit_is_refused_before_it_has_arrived() {
    let stale_key = Some("k".into());
    let header = format!("set k 0 0 {}\r\n", MAX_VALUE + 1);
    assert_eq!(
        commands(header.as_bytes()),
        [Command::TooLarge { stale_key }]
    );

    let too_long = [Command::Fixed("CLIENT_ERROR line too long"), Command::Quit];
    assert_eq!(commands(&[b'x'; MAX_LINE]), too_long);
    let get = format!("get {}", "k ".repeat(MAX_GET_LINE / 2));
    assert_eq!(commands(&get.as_bytes()[..MAX_GET_LINE - 1]), []);
    assert_eq!(commands(get.as_bytes()), too_long);
}

#[test]
fn nothing_runs_after_input_whose_end_is_unknown() {
    for input in [
        "set k 0 0 x\r\n",
        "set k 0 0 1\r\nab\r\n",
        "POST / HTTP/1.1\r\n",
    ] {
        let found = commands(format!("{input}flush_all\r\n").as_bytes());
        assert!(
            matches!(found[..], [Command::Fixed(_), Command::Quit]),
            "{input}: {found:?}"
        );
    }
}
