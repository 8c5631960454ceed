//! Lists and sorted sets.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use futures_util::future::join_all;
use ringkv::{Applied, Client, Code, Error, ScoreCondition, ScoredMember, SortedRange};

use crate::cluster::{Cluster, until};

/// The code of a request that failed and changed nothing.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Code {
    let error = result.unwrap_err();
    assert_eq!(error.applied, Applied::No, "{error}");
    error.code
}

/// Members with their scores, as in `a=1 b=2.5`.
fn scored(members: Vec<ScoredMember>) -> String {
    let words: Vec<_> = members
        .iter()
        .map(|scored| format!("{}={}", scored.member.escape_ascii(), scored.score))
        .collect();
    words.join(" ")
}

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn a_list_is_changed_at_its_ends_and_in_the_middle() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let list = cluster.client().await.list("list");

    assert_eq!(list.push_back(["c", "d"]).await?, 2);
    assert_eq!(list.push_front(["b", "a"]).await?, 4);
    assert_eq!(list.range(..).await?, ["a", "b", "c", "d"]);
    assert_eq!(list.len().await?, 4);

    assert_eq!(list.rotate_left().await?.unwrap(), "a");
    assert_eq!(list.range(..).await?, ["b", "c", "d", "a"]);
    assert_eq!(list.rotate_right().await?.unwrap(), "a");

    list.set(-1, "x").await?;
    assert_eq!(refusal(list.set(4, "x").await), Code::BadRange);
    assert_eq!(list.insert_before("a", "x").await?, Some(5));
    assert_eq!(list.insert_after("a", "x").await?, Some(6));
    assert_eq!(list.insert_after("b", "x").await?, Some(7));
    assert_eq!(list.insert_after("absent", "x").await?, None);
    assert_eq!(list.range(..).await?, ["x", "a", "x", "b", "x", "c", "x"]);

    assert_eq!(list.remove_first("x", 0).await?, 0);
    assert_eq!(list.remove_first("x", 1).await?, 1);
    assert_eq!(list.remove_last("x", 1).await?, 1);
    assert_eq!(list.range(..).await?, ["a", "x", "b", "x", "c"]);
    assert_eq!(list.remove_all("x").await?, 2);

    assert_eq!(list.pop_back(2).await?, ["c", "b"]);
    assert_eq!(list.pop_front(0).await?, NOTHING);
    assert_eq!(list.pop_front(u64::MAX).await?, ["a"]);
    assert!(list.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn positions_count_from_either_end() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let names = ["a", "b", "c"];
    let list = client.list("list");
    list.push_back(names).await?;
    let set = client.sorted_set("set");
    set.add(names.into_iter().zip([1.0, 2.0, 3.0])).await?;

    // The model: a negative bound counts from the end, and then the range works as usual.
    let absolute = |position: i64| if position < 0 { position + 3 } else { position };
    let bounds: Vec<_> = [i64::MIN, -4, -3, -1, 0, 1, 2, 3, i64::MAX]
        .into_iter()
        .flat_map(|position| [Bound::Included(position), Bound::Excluded(position)])
        .chain([Bound::Unbounded])
        .collect();
    for &start in &bounds {
        for &end in &bounds {
            let range = (start, end);
            let model = (start.map(absolute), end.map(absolute));
            let mut expected: Vec<_> = (0..3)
                .filter(|position| model.contains(position))
                .map(|position| names[position as usize])
                .collect();
            assert_eq!(list.range(range).await?, expected, "{range:?}");

            expected.reverse();
            let members = set.reverse_range(SortedRange::ranks(range), ..).await?;
            let members = Vec::from_iter(members.into_iter().map(|scored| scored.member));
            assert_eq!(members, expected, "{range:?}");
        }
    }

    assert_eq!(list.get(-1).await?.unwrap(), "c");
    assert_eq!(list.get(3).await?, None);
    assert_eq!(list.get(-4).await?, None);
    assert_eq!(list.trim(1..).await?, 2);
    assert_eq!(list.trim(..0).await?, 0);
    Ok(())
}

#[tokio::test]
async fn racing_clients_pop_each_item_once() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let clients = [
        cluster.client().await,
        cluster.client().await,
        cluster.nodes[2].client(),
    ];
    clients[0]
        .list("jobs")
        .push_back((0..90u8).map(|job| [job]))
        .await?;

    let work = async |client: &Client| {
        let mut taken = Vec::new();
        while let Some(job) = client.list("jobs").pop_front(1).await.unwrap().pop() {
            taken.push(job[0]);
        }
        taken
    };
    let mut taken = join_all(clients.iter().map(work)).await.concat();
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..90));
    Ok(())
}

#[tokio::test]
async fn a_sorted_set_is_read_by_rank_score_and_member() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let set = cluster.client().await.sorted_set("set");
    let all = SortedRange::all;

    assert_eq!(set.add([("d", 1.0), ("c", 9.0), ("b", 2.0)]).await?, 3);
    assert_eq!(set.add([("c", 2.0), ("a", f64::INFINITY)]).await?, 1);
    assert_eq!(scored(set.range(all(), ..).await?), "d=1 b=2 c=2 a=inf");
    assert_eq!(scored(set.range(all(), 1..3).await?), "b=2 c=2");
    assert_eq!(scored(set.reverse_range(all(), ..=1).await?), "a=inf c=2");
    assert_eq!(
        scored(set.range(SortedRange::scores(..2.0), ..).await?),
        "d=1"
    );
    assert_eq!(
        scored(
            set.reverse_range(SortedRange::scores(1.0..=2.0), 1..)
                .await?
        ),
        "b=2 d=1"
    );
    assert_eq!(
        scored(set.range(SortedRange::members("a".."c"), ..).await?),
        "a=inf b=2"
    );

    assert_eq!(set.len().await?, 4);
    assert_eq!(set.count(SortedRange::scores(2.0..)).await?, 3);
    assert_eq!(set.count(SortedRange::scores(5.0..1.0)).await?, 0);
    assert_eq!(set.scores(["d", "absent"]).await?, [Some(1.0), None]);
    assert_eq!(set.rank("b").await?, Some(1));
    assert_eq!(set.reverse_rank("b").await?, Some(2));
    assert_eq!(set.rank("absent").await?, None);

    assert_eq!(set.increment("d", 0.5).await?, 1.5);
    assert_eq!(set.increment("e", -1.0).await?, -1.0);
    assert_eq!(scored(set.pop_lowest(1).await?), "e=-1");
    assert_eq!(scored(set.pop_highest(2).await?), "a=inf c=2");
    assert_eq!(set.remove(["d", "absent"]).await?, 1);
    assert_eq!(set.remove_range(SortedRange::scores(2.0..)).await?, 1);
    assert!(set.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn a_score_is_written_only_if_its_condition_holds() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let set = cluster.client().await.sorted_set("set");
    let cases = [
        (ScoreCondition::Absent, "new=5"),
        (ScoreCondition::Present, "up=6 down=4"),
        (ScoreCondition::AbsentOrHigher, "new=5 up=6"),
        (ScoreCondition::AbsentOrLower, "new=5 down=4"),
        (ScoreCondition::PresentAndHigher, "up=6"),
        (ScoreCondition::PresentAndLower, "down=4"),
    ];
    for (condition, written) in cases {
        set.clear().await?;
        set.add([("up", 5.0), ("down", 5.0)]).await?;
        let changes = [("new", 5.0), ("up", 6.0), ("down", 4.0)];
        assert_eq!(scored(set.add_if(changes, condition).await?), written);
    }

    assert_eq!(
        set.increment_if("up", 1.0, ScoreCondition::Present).await?,
        Some(6.0)
    );
    assert_eq!(
        set.increment_if("new", 1.0, ScoreCondition::Present)
            .await?,
        None
    );
    assert_eq!(set.score("new").await?, None);
    Ok(())
}

#[tokio::test]
async fn lists_and_sorted_sets_refuse_bad_input_and_change_nothing() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let list = client.list("list");
    let set = client.sorted_set("set");
    let hour = Duration::from_secs(3600);

    // Empty input creates no key.
    assert_eq!(list.push_back(NOTHING).await?, 0);
    assert_eq!(list.rotate_left().await?, None);
    assert_eq!(set.add(NOTHING.map(|member| (member, 0.0))).await?, 0);
    assert_eq!(set.remove(NOTHING).await?, 0);
    assert_eq!(set.scores(NOTHING).await?, []);
    assert_eq!(refusal(list.set(0, "x").await), Code::KeyNotFound);
    assert_eq!(refusal(list.expire(hour).await), Code::KeyNotFound);
    assert_eq!(refusal(set.expire(hour).await), Code::KeyNotFound);

    list.push_back([""]).await?;
    set.add([("a", f64::INFINITY)]).await?;
    client.put("value", "v", None).await?;

    let nan = f64::NAN;
    assert_eq!(
        refusal(set.add([("b", 1.0), ("c", nan)]).await),
        Code::NotANumber
    );
    assert_eq!(
        refusal(set.add_if([("a", nan)], ScoreCondition::Absent).await),
        Code::NotANumber
    );
    assert_eq!(refusal(set.increment("a", nan).await), Code::NotANumber);
    assert_eq!(
        refusal(set.increment("a", f64::NEG_INFINITY).await),
        Code::NotANumber
    );
    assert_eq!(
        refusal(set.remove_range(SortedRange::scores(..nan)).await),
        Code::NotANumber
    );

    let long_member = "m".repeat((8 << 10) + 1);
    assert_eq!(
        refusal(set.add([("b", 1.0), (&long_member, 1.0)]).await),
        Code::TooLarge
    );
    assert_eq!(
        refusal(list.push_back([vec![0; 18 << 20]]).await),
        Code::TooLarge
    );

    assert_eq!(refusal(client.list("set").len().await), Code::WrongType);
    assert_eq!(
        refusal(client.list("value").push_back(["x"]).await),
        Code::WrongType
    );
    assert_eq!(
        refusal(client.sorted_set("list").clear().await),
        Code::WrongType
    );

    assert_eq!(list.range(..).await?, [""]);
    assert_eq!(scored(set.range(SortedRange::all(), ..).await?), "a=inf");
    Ok(())
}

#[tokio::test]
async fn lists_and_sorted_sets_expire() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let brief = Duration::from_millis(100);

    let list = client.list("list");
    list.push_back(["a"]).await?;
    list.expire(brief).await?;
    let set = client.with_ttl(brief).sorted_set("set");
    set.add([("a", 1.0)]).await?;
    until(async || list.is_empty().await.unwrap() && set.is_empty().await.unwrap()).await;
    Ok(())
}
