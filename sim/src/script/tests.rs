use super::Script;
use crate::draw;

fn mistake(source: &str) -> String {
    source.parse::<Script>().unwrap_err().to_string()
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    for (line, reason) in [
        ("explode n1", "`explode` is not a step"),
        ("crash n4", "no node is named `n4`"),
        ("crash", "a node's name is missing"),
        ("wait soon", "`soon` is not a time"),
        ("wait 1s 2s", "`2s` has no meaning here"),
        ("put k v w=0", "w: \"0\" is not a quorum"),
        ("put k v ->", "an outcome is missing"),
        ("redis GET k -> v &", "with `&` no reply is awaited"),
        ("network loss=101%", "loss: `101%` is not a share"),
        ("clock n1 é", "a clock's error has a sign"),
        ("join n2", "the name `n2` is taken"),
        ("expect records < 1", "`<` is not"),
        ("repeat 2", "this `repeat` has no `end`"),
        ("end", "`end` has no `repeat`"),
    ] {
        let message = mistake(&format!("cluster nodes=3\n\n# A comment.\n{line}\nheal\n"));
        assert!(
            message.starts_with(&format!("line 4: {reason}")),
            "{message}"
        );
    }
    assert!(mistake("").starts_with("line 1: a scenario begins with"));
    assert!(
        mistake("cluster\nrepeat 1000\nrepeat 1000\nheal\nend\nend")
            .starts_with("line 6: a script has at most")
    );
}

#[test]
fn a_byte_order_mark_and_carriage_returns_change_nothing() {
    let source = "cluster nodes=2\nrepeat 2\n  put k$i v # why\nend\n";
    let parsed = |source: &str| format!("{:?}", source.parse::<Script>().unwrap());
    assert_eq!(
        parsed(&format!("\u{feff}{}", source.replace('\n', "\r\n"))),
        parsed(source)
    );
    assert!(parsed(source).contains("put k2 v"));
}

#[test]
fn every_drawn_script_is_well_formed() {
    for seed in 0..3000 {
        let source = draw(seed, None);
        source
            .parse::<Script>()
            .unwrap_or_else(|error| panic!("{error} in\n{source}"));
    }
}

#[test]
fn an_alias_gives_the_same_step() {
    let step = |line: &str| {
        let script: Script = format!("cluster\n{line}").parse().unwrap();
        format!("{:?}", script.lines[0].step)
    };
    assert_eq!(
        step("expect mark SetAside = 1"),
        step("expect mark Quarantined = 1")
    );
    assert_eq!(step("name a = homes k"), step("name a = replicas k"));
}
