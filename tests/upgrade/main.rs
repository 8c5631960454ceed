//! A cluster of release 1 is upgraded node by node, under load. Run it with `make upgrade`.
//!
//! Clients write every type throughout and keep ledgers of what was acknowledged. After each step,
//! all of that must be there, and nothing that was deleted may be back.

#![expect(
    clippy::disallowed_methods,
    reason = "real processes run on the real clock"
)]

#[path = "../common/mod.rs"]
mod common;

mod client;
mod ledger;
mod level;
mod load;
mod story;

use story::{Release, Stop, Story};

const HOLD: &[&str] = &["--hold-upgrade"];

#[test]
#[ignore = "needs a binary of release 1: run `make upgrade`"]
fn sled() {
    upgrade("sled");
}

#[test]
#[ignore = "needs a binary of release 1: run `make upgrade`"]
fn fjall() {
    upgrade("fjall");
}

fn upgrade(engine: &'static str) {
    let mut story = Story::start(engine);
    story.step("three nodes run release 1", |story| {
        story.add_tenant(0, "before");
    });

    // The releases are mixed.
    story.step("n0 is upgraded, and holds the level", |story| {
        story.restart(0, Stop::Graceful, Release::Current, HOLD);
    });
    story.step(
        "each release takes the other's contexts and cursors",
        |story| {
            story.carry_contexts_and_cursors(0, 1);
            story.carry_contexts_and_cursors(1, 0);
        },
    );
    story.step("each release creates a namespace and a token", |story| {
        story.add_tenant(0, "by-current");
        story.create_namespace_and_token(1, "by-release-1");
    });
    story.step("n3 joins through a node of release 1", |story| {
        story.join_through(1);
    });
    story.step("n1 crashes, and comes back upgraded", |story| {
        story.restart(1, Stop::Crash, Release::Current, &[]);
    });
    story.step("n3 leaves", |story| story.leave(3));

    // While the level is held, there is a way back.
    story.step("n2 is upgraded, and the level stays 1", |story| {
        story.stop_node(2, Stop::Graceful);
        level::copy_directory(story, 2);
        story.start_node(2, Release::Current, &[]);
        level::assert_held_by(story, "n0");
    });
    story.step("n1 goes back to release 1", |story| {
        story.restart(1, Stop::Graceful, Release::First, &[]);
    });
    story.step("n1 is upgraded again", |story| {
        story.restart(1, Stop::Graceful, Release::Current, &[]);
    });

    // Once the level has risen, there is none.
    story.step("n0 lets go, and the level rises to 2", |story| {
        story.restart(0, Stop::Graceful, Release::Current, &[]);
        level::await_level_2(story);
    });
    story.step("release 1 refuses the data directory of n2", |story| {
        level::assert_release_1_refuses_directory(story, 2);
    });
    story.step("release 1 stops on a copy of n2 from before", |story| {
        level::assert_release_1_stops_on_copy(story, 2);
    });
    story.step("an empty node of release 1 cannot join", |story| {
        level::assert_release_1_cannot_join(story);
    });

    story.faultless_step("a second region joins", |story| {
        (0..3).for_each(|_| story.join_in("far"));
    });
    story.faultless_step("the namespace gets replicas there", |story| {
        story.set_replicas("before", &["--regions", "default=3,far=3"]);
    });
    story.faultless_step("two more nodes join the first region", |story| {
        (0..2).for_each(|_| story.join_in("default"));
    });
    for n in ["5", "3"] {
        story.faultless_step(&format!("N of another goes to {n}"), |story| {
            story.set_replicas("by-current", &["--n", n]);
        });
    }

    story.finish();
}
