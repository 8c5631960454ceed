use std::sync::Arc;

use bigdecimal::BigDecimal;
use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::Code;
use crate::protocol::{Filter, IndexDefinition, IndexType};

fn index(path: &str, holds: IndexType) -> Arc<Index> {
    Arc::new(Index::new(1, IndexDefinition::new(path, holds)).unwrap())
}

/// The values, and whether all had the index's type.
fn found(index: &Index, content: &Content) -> (Vec<String>, bool) {
    let mut values = Vec::new();
    let is_all = index.for_each_sort_key(b"k", content, |it| {
        values.push(index.value_of(it).to_string())
    });
    (values, is_all)
}

fn entries_of(index: &Index, key: &[u8], json: &str) -> Vec<Bytes> {
    let mut entries = Vec::new();
    entry::add_entries(
        index,
        key,
        &Content::Value(Json::parse(json.as_bytes())),
        entry::Source::Value { size: json.len() },
        &mut entries,
    );
    entries.into_iter().map(Bytes::from).collect()
}

/// Whether the document passes. If so, its entries must lie where a query looks for them.
fn passes(index: &Arc<Index>, filter: &Filter, json: &str) -> bool {
    let predicate = Predicate::new("i", index.clone(), filter).unwrap();
    let passes = predicate.holds_for(b"k", &Content::Value(Json::parse(json.as_bytes())));
    let entries = entries_of(index, b"k", json);
    let has_entry = |ranges: &SortKeyRanges| {
        ranges
            .0
            .iter()
            .any(|range| entries.iter().any(|it| entry::range_of(range).contains(it)))
    };
    assert!(!passes || predicate.needed_sort_keys().iter().all(has_entry));
    passes
}

#[test]
fn a_path_finds_each_element_and_notices_other_types() {
    let cases: [(&str, &str, &[&str], bool); 11] = [
        ("$.a", "\u{feff} {\"a\": 1.50}\r\n", &["1.5"], true),
        (
            "$.a",
            r#"{"a": [1, " 02 ", null, "x"]}"#,
            &["1", "2"],
            false,
        ),
        (
            "$.a",
            r#"{"a": 1, "\u0061": 18446744073709551615}"#,
            &["18446744073709551615"],
            true,
        ),
        ("$.a", r#"{"b": 1, "a": null}"#, &[], true),
        ("$.a", r#"{"a": 1} trailing"#, &[], false),
        ("$.a", r#"{"a": true}"#, &[], false),
        (
            "$.a.b",
            r#"{"a": [{"b": 1}, {"b": [2]}, {}]}"#,
            &["1", "2"],
            true,
        ),
        ("$['a b'][1]", r#"{"a b": [1, 2]}"#, &["2"], true),
        ("$.a[*][*]", r#"{"a": [[1], [2e2]]}"#, &["1", "200"], true),
        ("$.a", r#"{"a": 1e999}"#, &[], false),
        ("$", "-7", &["-7"], true),
    ];
    for (path, json, values, is_all) in cases {
        let content = Content::Value(Json::parse(json.as_bytes()));
        let expected = (
            Vec::from_iter(values.iter().map(|it| it.to_string())),
            is_all,
        );
        assert_eq!(
            found(&index(path, IndexType::Number), &content),
            expected,
            "{json}"
        );
    }

    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(
        !found(
            &index("$.a", IndexType::String),
            &Content::Value(Json::parse(deep.as_bytes()))
        )
        .1
    );
}

#[test]
fn a_field_is_text_unless_the_path_leads_into_it() {
    let (name, value) = (Bytes::from("a"), Bytes::from(r#"["x"]"#));
    let content = Content::Fields(vec![(&name, &value)]);
    assert_eq!(
        found(&index("$.a", IndexType::String), &content).0,
        [r#"["x"]"#]
    );
    assert_eq!(
        found(&index("$.a[*]", IndexType::String), &content).0,
        ["x"]
    );
    assert_eq!(
        found(&index("$.b", IndexType::String), &content),
        (vec![], true)
    );
}

#[test]
fn paths_that_would_be_misread_are_refused() {
    for path in [
        "",
        "price",
        "$.",
        "$..a",
        "$.*",
        "$.a b",
        "$[-1]",
        "$[0:2]",
        "$['a'",
        "$['a\\n']",
        "$[?@.a]",
    ] {
        let refusal = Index::new(1, IndexDefinition::new(path, IndexType::String)).unwrap_err();
        assert_eq!(refusal.code, Code::BadRequest, "{path}");
    }
}

#[test]
fn words_match_whatever_their_case_accents_and_script() {
    let text = index("$", IndexType::Text);
    let cases = [
        ("CAFE creme", "Crème, cafe\u{301}!", true),
        ("strasse lodz", "Straße in Łódź", true),
        ("ΟΔΟΣ", "οδός", true),
        ("eau", "L’eau", true),
        (
            "sencha oolong 20",
            "Sen\u{ad}cha™ \u{200e}oolong¹ 10,20",
            true,
        ),
        ("שלום شاي", "שָׁלוֹם شـــاي", true),
        ("葛城 カタカナ", "葛\u{e0100}城市 sku_カタカナ", true),
        ("tea", "teapot", false),
        ("green tea", "green", false),
        ("緑茶", "静岡の緑茶です", true),
        ("茶", "静岡の緑茶です", true),
        ("タワー", "東京ﾀﾜｰ", true),
        ("iphone 手机", "新款iPhone手机壳", true),
        ("东京都", "东京和京都", false),
        ("かき", "かぎ", false),
    ];
    for (words, title, expected) in cases {
        let filter = Filter {
            words: Some(words.into()),
            ..Filter::default()
        };
        assert_eq!(
            passes(&text, &filter, &serde_json::to_string(title).unwrap()),
            expected,
            "{words}"
        );
    }
}

#[test]
fn a_document_with_too_many_entries_has_one() {
    let numbers = serde_json::to_string(&Vec::from_iter(0..100_000)).unwrap();
    let entries = entries_of(&index("$", IndexType::Number), b"k", &numbers);
    assert!(
        matches!(&entries[..], [only] if entry::Section::Oversized.range(b"", b"k").contains(only))
    );
}

#[test]
fn a_merge_patch_keeps_what_it_does_not_name() {
    let merged = |value: Option<&str>, patch: &str| {
        merge_patch(value.map(str::as_bytes), patch.as_bytes())
            .map(|it| String::from_utf8(it).unwrap())
    };
    let value = r#"{"z": 0.10, "id": 123456789012345678901, "a": {"b": 1, "c": null}, "d": [1]}"#;
    let patch = r#"{"a": {"b": null, "e": {"f": null}}, "d": [null], "g": 1, "h": null}"#;
    let expected =
        r#"{"z":0.10,"id":123456789012345678901,"a":{"c":null,"e":{}},"d":[null],"g":1}"#;
    assert_eq!(merged(Some(value), patch).unwrap(), expected);
    assert_eq!(merged(None, r#"{"a":1}"#).unwrap(), r#"{"a":1}"#);
    assert_eq!(merged(Some("[1]"), r#"{"a":1}"#).unwrap(), r#"{"a":1}"#);
    assert_eq!(merged(Some("{}"), "null").unwrap(), "null");
    assert_eq!(
        merged(Some("text"), "{}").unwrap_err().code,
        Code::WrongType
    );
    assert_eq!(merged(None, "{").unwrap_err().code, Code::BadRequest);
    let deep = format!("{}1{}", "{\"a\":".repeat(10_000), "}".repeat(10_000));
    assert_eq!(merged(None, &deep).unwrap_err().code, Code::BadRequest);
}

const NUMBER: &str = "-?[0-9]{1,21}(\\.[0-9]{1,3})?(e-?[0-9]{1,2})?|-?[01]\\.?[012]{0,2}";

/// Some agree in more bytes than an entry holds.
fn string() -> impl Strategy<Value = String> {
    (
        prop::sample::select(vec![0, 1022, 1024]),
        "[\0\u{1}ab]{0,3}",
    )
        .prop_map(|(count, end)| "a".repeat(count) + &end)
}

proptest! {
    #[test]
    fn numbers_sort_as_they_compare(a in NUMBER, b in NUMBER) {
        let [key_a, key_b] = [&a, &b].map(|it| number::sort_key(it).unwrap());
        let [a, b] = [a, b].map(|it| it.parse::<BigDecimal>().unwrap());
        prop_assert_eq!(key_a.cmp(&key_b), a.cmp(&b));
        prop_assert_eq!(number::decimal(&key_a), a);
    }

    #[test]
    fn strings_pass_as_they_compare(value in string(), bound in string()) {
        let strings = index("$", IndexType::String);
        let json = serde_json::to_string(&value).unwrap();
        let operand = || Some(bound.clone().into());
        let none = Filter::default;
        let cases = [
            (Filter::equals(bound.clone()), value == bound),
            (Filter { gt: operand(), ..none() }, value > bound),
            (Filter { gte: operand(), ..none() }, value >= bound),
            (Filter { lt: operand(), ..none() }, value < bound),
            (Filter { lte: operand(), ..none() }, value <= bound),
            (Filter { prefix: Some(bound.clone()), ..none() }, value.starts_with(&bound)),
        ];
        for (filter, expected) in cases {
            prop_assert_eq!(passes(&strings, &filter, &json), expected);
        }
    }

    #[test]
    fn entries_sort_by_value_and_key(pairs in [("[\0\u{1}a]{0,3}", prop::collection::vec(prop::sample::select(vec![0u8, 1, 2, 255]), 0..4)), ("[\0\u{1}a]{0,3}", prop::collection::vec(prop::sample::select(vec![0u8, 1, 2, 255]), 0..4))]) {
        let strings = index("$", IndexType::String);
        let [a, b] = pairs.clone().map(|(value, key)| entries_of(&strings, &key, &serde_json::to_string(&value).unwrap()).remove(0));
        prop_assert_eq!(a.cmp(&b), pairs[0].cmp(&pairs[1]));
        prop_assert_eq!(&entry::parse(&a).unwrap().1.key, &pairs[0].1);
    }

    #[test]
    fn any_text_matches_itself(text in "\\PC{0,12}") {
        let filter = Filter { words: Some(text.clone()), ..Filter::default() };
        let words = index("$", IndexType::Text);
        if Predicate::new("i", words.clone(), &filter).is_ok() {
            prop_assert!(passes(&words, &filter, &serde_json::to_string(&text).unwrap()));
        }
    }
}
