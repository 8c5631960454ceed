//! A replica that is cut off acknowledges a write, while the others delete the key or see it expire.
//!
//! The history's checkers let such a write go either way, so the script says what must be left.

use super::generator::Generator;
use crate::rng::Rng;

/// The lines of one such story. There are none unless a majority is left without one replica.
pub fn write_beside_majority(generator: &Generator, rng: &Rng) -> String {
    if !generator.tolerates_a_loss() {
        return String::new();
    }
    let key = format!("apart/s{:x}", rng.word() >> 40);
    let mut text = format!(
        "clients 0\nclock all +0s\nreset all\nnamespace apart\nwait 6s\nname away near = replicas {key}\n"
    );
    let members = &["a", "b", "c", "d", "e", "f"][..rng.between(1..=6)];
    for member in members {
        text += &format!("set {key} put {member} w=all\n");
    }

    let alone = "via away r=one w=one";
    let left = if rng.chance(60) {
        let delete = rng.one_of(["delete", "delete", "flush"]);
        text += &format!(
            "isolate away\nset {key} put unseen {alone}\nwait {}ms\nkey {key} {delete} via near -> done\n\
             set {key} length via near -> 0\nset {key} put later via near\n",
            rng.between(0..=3000)
        );
        "later unseen".to_owned()
    } else {
        let life = rng.one_of(["none", "1h"]);
        text += &format!(
            "set {key} lifetime 1s w=all\nisolate away\nset {key} lifetime {life} {alone}\nwait 8s\n\
             set {key} list via near -> absent\n"
        );
        members.join(" ")
    };
    text + &format!(
        "wait {}ms\nheal\nconverge\nset {key} list -> {left}\n",
        rng.between(0..=2000)
    )
}
