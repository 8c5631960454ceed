//! Backup, restore, import and export.

use std::fs;

use serde_json::json;

use crate::common::{Cluster, Node, Outcome, Running, ringkv_at};

/// Gives a namespace one key of every kind.
pub fn stock(node: &Node, namespace: &str) {
    let at = |route: &str, rest: &str| format!("/v1/{route}/{namespace}/{rest}");
    node.send(
        "PUT",
        &at("kv", "bytes%FF?ttl=2100-01-01T00:00:00Z"),
        &[("content-type", "image/png")],
        b"\xff\x00",
    )
    .is(204);
    node.send(
        "PUT",
        &at("kv", "packed"),
        &[],
        "text ".repeat(5000).as_bytes(),
    )
    .is(204);
    for place in [at("kv", "siblings"), at("maps", "map/both")] {
        let context = node.fetch(&place).context();
        [b"a", b"b"].into_iter().for_each(|value| {
            _ = node
                .send("PUT", &place, &[("ringkv-context", &context)], value)
                .is(204)
        });
    }
    node.send(
        "PUT",
        &at("maps", "map/brief?ttl=2090-01-01T00:00:00Z"),
        &[],
        b"v",
    )
    .is(204);
    node.json(
        "PATCH",
        &at("maps", "map"),
        json!({"fields": {"plain": "v"}, "ttl": "2100-01-01T00:00:00Z"}),
    )
    .is(204);
    node.json("PATCH", &at("sets", "set"), json!({"add": ["x", "y"]}))
        .is(204);
    node.json("POST", &at("counters", "counter"), json!({"by": -3}))
        .is(200);
    node.json(
        "POST",
        &at("lists", "list"),
        json!({"push": Vec::from_iter((0..1200).map(|item| item.to_string()))}),
    )
    .is(200);
    node.json("PUT", &at("sorted-sets", "sorted/m"), json!({"score": 0.1}))
        .is(200);
    node.send("PUT", &at("kv", "lock"), &[("if-none-match", "*")], b"held")
        .is(204);
}

pub fn export(node: &Node, namespace: &str) -> String {
    node.cli(&["export", "--namespace", namespace])
        .exits(0)
        .text()
}

#[test]
fn an_interrupted_restore_is_completed_by_the_next() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    let mut redis = node.redis();
    let items = Vec::from_iter((0..2500).map(|number| number.to_string())).join(" ");
    let mut keys = vec!["short".to_owned(), "other".to_owned()];
    for list in &keys {
        assert_eq!(redis.say(&format!("RPUSH {list} {items}")), "2500");
    }
    for number in 0..40 {
        for (command, arguments) in [("HSET", "f 1"), ("RPUSH", "a"), ("ZADD", "1 a")] {
            let key = format!("{command}{number}");
            assert_eq!(redis.say(&format!("{command} {key} {arguments}")), "1");
            keys.push(key);
        }
    }
    for key in &keys {
        assert_eq!(redis.say(&format!("EXPIRE {key} 3600")), "1");
    }
    let backup = cluster.path().join("all.backup");
    let restore = ["restore", backup.to_str().unwrap()];
    node.cli(&["backup", restore[1]]).exits(0);
    assert_eq!(redis.say("FLUSHALL"), "OK");

    let command = || {
        let mut command = ringkv_at(&node.binary);
        command.env("RINGKV_URL", &node.url).args(restore);
        command
    };
    let mut interrupted = Running::start(&mut command());
    while redis.say("EXISTS HSET0") == "0" && !interrupted.has_ended() {}
    drop(interrupted);
    Running::start(&mut command()).wait().exits(0);
    for key in &keys {
        let ttl: i64 = redis.say(&format!("TTL {key}")).parse().unwrap();
        assert!(ttl > 0, "{key} has {ttl}");
    }

    // An interruption leaves the beginning of a list. Any other list is the application's own.
    assert_eq!(redis.say("LTRIM short 0 1199"), "OK");
    assert_eq!(redis.say("LTRIM other 1 1199"), "OK");
    Running::start(&mut command()).wait().exits(0);
    assert_eq!(redis.say("LRANGE short 0 -1"), items);
    assert_eq!(redis.say("LLEN other"), "1199");
}

#[test]
fn a_backup_restores_every_type_into_a_cluster_of_another_size() {
    let (source, target) = (Cluster::start(3, "sled"), Cluster::start(1, "fjall"));
    let (from, to) = (&source[0], &target[0]);
    from.cli(&["namespace", "create", "shop", "--ttl", "3650d", "-w", "2"])
        .exits(0);
    stock(from, "default");
    from.cli(&["put", "k", "v", "--namespace", "shop", "--ttl", "none"])
        .exits(0);
    let path = source.path().join("all.backup");
    let file = path.to_str().unwrap();
    from.cli(&["backup", file]).exits(0).says("10 keys");

    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    for damaged in [
        whole[..whole.len() - 1].into(),
        whole[..whole.len() - 18].into(),
        flipped(whole.len() / 2),
        flipped(15),
        [&whole[..], b"x"].concat(),
        Vec::new(),
    ] {
        fs::write(&path, damaged).unwrap();
        to.cli(&["restore", file]).exits(3).says("cannot restore");
    }
    assert_eq!(
        (
            export(to, "default"),
            to.fetch("/v1/namespaces/shop").status
        ),
        (String::new(), 404)
    );

    fs::write(&path, whole).unwrap();
    to.cli(&["restore", file]).exits(0);
    let original = export(from, "default");
    assert_eq!(export(to, "default"), original);
    assert_eq!(
        to.fetch("/v1/namespaces/shop").json(),
        from.fetch("/v1/namespaces/shop").json()
    );
    assert!(
        !to.fetch("/v1/kv/shop/k")
            .is(200)
            .headers
            .contains_key("ringkv-expires")
    );
    assert_eq!(
        to.cli(&["restore", file, "--json"]).exits(0).json()["written"],
        0
    );

    to.delete("packed").is(204);
    to.put("lock", "later").is(204);
    to.cli(&["map", "put", "map", "plain=later", "new=later"])
        .exits(0);
    to.cli(&["set", "remove", "set", "x"]).exits(0);
    assert_eq!(
        to.cli(&["restore", file, "--json"]).exits(0).json()["written"],
        2
    );
    assert_eq!(
        (to.get("packed").status, to.get("lock").text()),
        (200, "later".into())
    );
    to.cli(&["restore", file, "--overwrite"]).exits(0);
    assert_eq!(export(to, "default"), original);

    fs::write(&path, &original).unwrap();
    to.cli(&["namespace", "create", "copy"]).exits(0);
    to.cli(&["import", file, "--namespace", "copy"]).exits(0);
    assert_eq!(export(to, "copy"), original);
}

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
        "Customers, by id,,\n,,\n\nid,name,note,\n007,Zoë,\"a, b\",\n\nid,name,note,\n8, as typed \n8, as typed \n".as_bytes(),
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
