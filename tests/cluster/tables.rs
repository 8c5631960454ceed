//! Importing tables as people save them, and exporting them for spreadsheets.

use std::fs;

use serde_json::json;

use crate::common::{Cluster, Outcome};
use crate::transfer::export;

fn import(cluster: &Cluster, content: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    let path = cluster.path().join("rows.txt");
    fs::write(&path, content).unwrap();
    cluster[0].cli(&[&["import", path.to_str().unwrap()], flags].concat())
}

#[test]
fn tables_as_people_save_them_give_the_same_keys() {
    let cluster = Cluster::start(1, "sled");
    let (node, key) = (&cluster[0], ["--key", "c:{id}"]);
    let clean = "id,name,note\n007,Zoë,\"a, b\"\n8, as typed ,\n";
    let utf16: Vec<u8> = "\u{feff}id\tname\tnote\r\n007\tZoë\ta, b\r\n8\t as typed \t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let saved: [&[u8]; 6] = [
        clean.as_bytes(),
        "\u{feff}sep=;\r\nID;Name ;NOTE\r\n007;Zoë;a, b\r\n;;\r\n8; as typed ;".as_bytes(),
        "Customers, by id,,\n,,\n\nid,name,note,\n007,Zoë,\"a, b\",\n\nid,name,note,\n8, as typed ,\n8, as typed ,\n".as_bytes(),
        "id|name|note\r007|Zoë|a, b\r8| as typed |\r".as_bytes(),
        &utf16,
        "\u{feff}{\"id\":\"007\",\"name\":\"Zoë\",\"note\":\"a, b\"}\r\n\r\n{\"id\":\"8\",\"name\":\" as typed \",\"note\":\"\"}".as_bytes(),
    ];
    for content in saved {
        import(&cluster, content, &key)
            .exits(0)
            .says("Imported 2 keys");
        assert_eq!(
            node.get("c:007").text(),
            r#"{"id":"007","name":"Zoë","note":"a, b"}"#
        );
        assert_eq!(
            node.get("c:8").json(),
            json!({"id": "8", "name": " as typed ", "note": ""})
        );
        ["c:007", "c:8"]
            .into_iter()
            .for_each(|key| _ = node.delete(key).is(204));
    }

    let broken: [(&[u8], &str); 7] = [
        (b"id,name\r\n1,a\r\n\r\n2,b,c\r\n", "line 4: cell 3"),
        (b"id,name\n1,a\n2,\"b\n3,c\n", "line 3: a quote"),
        (b"id,name\n1,a\n,b\n", "line 3: there is no id"),
        (
            b"id,name\n1,a\n1,b\n",
            "line 3: the key \"c:1\" is on line 2",
        ),
        (b"id,name\n1,a\n2,Zo\xeb\n", "line 3: this is not UTF-8"),
        (b"id,name,Name\n1,a,b\n", "line 1: two columns"),
        (b"number,name\n1,a\n", "number, name"),
    ];
    broken
        .into_iter()
        .for_each(|(content, cause)| _ = import(&cluster, content, &key).exits(3).says(cause));
    assert_eq!(export(node, "default"), "");
    import(
        &cluster,
        broken[4].0,
        &[
            "--key",
            "c:{id}",
            "--as",
            "map",
            "--encoding",
            "windows-1252",
        ],
    )
    .exits(0);
    assert_eq!(
        node.cli(&["get", "c:2", "--field", "name"]).exits(0).text(),
        "Zoë"
    );
}

#[test]
fn only_unescape_undoes_the_escaping_of_formulas() {
    let cluster = Cluster::start(1, "sled");
    let (node, values) = (&cluster[0], ["=1+1", "'=kept", "-5", " @x", "'plain"]);
    values
        .iter()
        .enumerate()
        .for_each(|(key, value)| _ = node.put(&key.to_string(), value).is(204));
    let table = node.cli(&["export", "--format", "csv"]).exits(0).text();
    assert_eq!(
        table,
        "\"key\",\"value\"\n0,\"'=1+1\"\n1,\"''=kept\"\n2,-5\n3,\"' @x\"\n4,\"'plain\"\n"
    );
    import(&cluster, &table, &[]).exits(0);
    assert_eq!(node.get("0").text(), "'=1+1");
    import(&cluster, &table, &["--unescape"]).exits(0);
    values
        .iter()
        .enumerate()
        .for_each(|(key, value)| assert_eq!(node.get(&key.to_string()).text(), *value));
}

#[test]
fn a_row_with_two_readings_is_refused_with_its_line_and_a_flag() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let songs = "id\ttitle\n1\t\"Heroes\" (live)\n2\t\"Untitled\n3\tplain\n4\t12\" single\n";
    let joined = "id\ttitle\n1\t\"Untitled\n2\t12\"\n";
    let literal = ["--quotes", "literal"];
    for (content, line, flags, key, title) in [
        (
            songs,
            "line 2: a quote",
            &literal[..],
            "1",
            "\"Heroes\" (live)",
        ),
        (songs, "line 2: a quote", &literal, "4", "12\" single"),
        (
            "id,title\n1,a\n2,\"b\n3,\"c\"\n",
            "line 3: a quote",
            &literal,
            "2",
            "\"b",
        ),
        (joined, "line 2: a quote joins", &literal, "2", "12\""),
        (
            joined,
            "line 2: a quote joins",
            &["--quotes", "enclosing"],
            "1",
            "Untitled\n2\t12",
        ),
        (
            "id,title,year\r\n1,a,2000\r\n2,Al",
            "line 3: this row has 2",
            &["--pad"],
            "2",
            "Al",
        ),
        (
            "ID\nof 2026\nid,title\n5,e\n",
            "line 1 and line 3",
            &["--header-line", "3"],
            "5",
            "e",
        ),
    ] {
        import(&cluster, content, &["--key", "{id}"])
            .exits(3)
            .says(line)
            .says(flags[0]);
        import(&cluster, content, &[&["--key", "{id}"], flags].concat()).exits(0);
        assert_eq!(node.get(key).json()["title"], title, "{content}");
    }

    let as_map = ["--key", "{id}", "--as", "map"];
    let broken: [(&[u8], &str); 6] = [
        (
            b"```csv\nid,title\n1,a\n```\n",
            "line 4: this line is Markdown",
        ),
        (b"```\nid\n1\n```\n", "line 4: this line is Markdown"),
        (
            b"| id | title |\n|----|:---:|\n| 1 | a |\n",
            "line 2: this line is Markdown",
        ),
        (
            b"\xff\xfei\0d\0\n\0\x00\xd8\n\0",
            "line 2: a character is damaged",
        ),
        (b"{\"id\":1,\"a\":1,\"a\":2}", "line 1: two members"),
        (b"{\"id\":1,\"a\":\"\\ud800\"}", "line 1: a string has half"),
    ];
    for (content, cause) in broken {
        import(&cluster, content, &as_map).exits(3).says(cause);
    }
}

#[test]
fn the_header_is_the_first_line_that_names_the_key() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let lookalike = "id,note\n1,a\n2,b\n3,\"columns: name;id;city\"\n";
    import(&cluster, lookalike, &["--key", "{id}"])
        .exits(0)
        .says("Imported 3 keys");
    assert_eq!(node.get("3").json()["note"], "columns: name;id;city");

    let comments = "# See \"the notes, ISO, or the table\n".repeat(50);
    let countries =
        format!("{comments}#ISO\tISO3\tCountry\tCapital\nAD\tAND\tAndorra\tAndorra la Vella\n");
    for (template, key) in [("{ISO}", "AD"), ("{ISO3}", "AND")] {
        import(&cluster, &countries, &["--key", template])
            .exits(0)
            .says("on line 51");
        assert_eq!(node.get(key).json()["country"], "Andorra");
    }

    let words = "word\na\nword\n";
    import(&cluster, words, &["--key", "{word}"])
        .exits(0)
        .says("from line 3")
        .says("Imported 1 keys");
    import(
        &cluster,
        words,
        &["--key", "{word}", "--keep-repeated-headers"],
    )
    .exits(0)
    .says("Imported 2 keys");
}

#[test]
fn an_exported_table_returns_whole() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.put("key", "value").is(204);
    node.put("Zo%C3%AB", "a\tb\nc\t\"d\"").is(204);
    let original = export(node, "default");
    for format in ["csv", "tsv"] {
        let table = node
            .cli(&["export", "--format", format, "--bom"])
            .exits(0)
            .text();
        assert!(table.starts_with("\u{feff}\"key\""));
        assert_eq!(node.redis().say("FLUSHDB"), "OK");
        import(&cluster, table, &[])
            .exits(0)
            .says("Imported 2 keys");
        assert_eq!(export(node, "default"), original);
    }
    node.cli(&["export", "--bom"]).exits(2);
}

#[test]
fn lines_and_cells_that_would_share_a_place_are_not_merged() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let counter = "{\"key\":\"n\",\"type\":\"counter\",\"count\":5}\n";
    import(&cluster, counter.repeat(2), &[])
        .exits(0)
        .says("Imported 1 keys");
    assert_eq!(export(node, "default"), counter);

    let mut redis = node.redis();
    redis.say("DEL n");
    redis.say("SADD k member");
    let set = export(node, "default");
    redis.say("DEL k");
    redis.say("HSET k key 1 value.key 2");
    import(&cluster, export(node, "default") + &set, &[])
        .exits(3)
        .says("line 2");
    node.cli(&["export", "--format", "csv"])
        .exits(3)
        .says("share a column");

    redis.say("DEL k");
    node.put("k", r#"{"x":1,"x":2}"#).is(204);
    let table = node.cli(&["export", "--format", "csv"]).exits(0).text();
    assert!(table.contains(r#"{""x"":1,""x"":2}"#), "{table}");
}
