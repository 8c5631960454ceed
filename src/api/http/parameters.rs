//! The query parameters and headers that requests take.

pub(super) struct Parameter {
    pub name: &'static str,
    pub place: Place,
    pub form: Form,
    pub meaning: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Query,
    /// In the query, and never left out.
    Required,
    Header,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Flag,
    Integer,
    /// With an example.
    Text(&'static str),
}

const fn query(name: &'static str, form: Form, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::Query,
        form,
        meaning,
    }
}

const fn required(name: &'static str, example: &'static str, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::Required,
        form: Form::Text(example),
        meaning,
    }
}

const fn header(name: &'static str, example: &'static str, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::Header,
        form: Form::Text(example),
        meaning,
    }
}

pub(super) static QUORUMS: &[Parameter] = &[
    query(
        "r",
        Form::Text("quorum"),
        "Replicas that must answer a read: one, quorum, all or a number",
    ),
    query(
        "w",
        Form::Text("quorum"),
        "Replicas that must have a write on disk",
    ),
    query(
        "sloppy",
        Form::Flag,
        "Lets other nodes stand in for replicas that are down",
    ),
    query("timeout", Form::Text("2s"), "The deadline, up to 5m"),
];

pub(super) static TTL: &[Parameter] = &[query(
    "ttl",
    Form::Text("30m"),
    "How long what is written lives: a time, seconds, or none",
)];

pub(super) static BASIS: &[Parameter] = &[header(
    "Ringkv-Context",
    "",
    "Replaces only the versions that this context saw",
)];

pub(super) static CONDITIONS: &[Parameter] = &[
    header(
        "If-Match",
        "*",
        "Only if the value exists, or has one of these ETags",
    ),
    header("If-None-Match", "*", "Only if the value does not exist"),
];

pub(super) static SLICE: &[Parameter] = &[
    query(
        "offset",
        Form::Integer,
        "How many to skip. In a list, less than 0 counts from the end",
    ),
    query("limit", Form::Integer, "The most to give: 1,000 by default"),
];

pub(super) static SCORES: &[Parameter] = &[
    query("min", Form::Text("0"), "The lowest score"),
    query("max", Form::Text("inf"), "The highest score"),
];

pub(super) static REVERSE: &[Parameter] =
    &[query("reverse", Form::Flag, "From the highest score down")];

pub(super) static PAGING: &[Parameter] = &[
    query(
        "limit",
        Form::Integer,
        "The most items in a page: 1,000 by default",
    ),
    query("cursor", Form::Text(""), "That of the page before"),
];

pub(super) static BOUNDS: &[Parameter] = &[
    query("prefix", Form::Text(""), "Only names that begin with this"),
    query("start", Form::Text(""), "The lowest name"),
    query("end", Form::Text(""), "Only names below this"),
    query("reverse", Form::Flag, "From the highest name down"),
    query("values", Form::Flag, "Brings the plain values of keys"),
];

pub(super) static READING: &[Parameter] = &[
    query(
        "at",
        Form::Text("2030-01-31T12:00:00Z"),
        "Reads the version that was the newest at this time",
    ),
    query(
        "history",
        Form::Flag,
        "Lists the versions that the namespace keeps, newest first",
    ),
    query(
        "linearizable",
        Form::Flag,
        "Reads in the one order of the key's conditional writes",
    ),
    header(
        "If-None-Match",
        "",
        "Answers 304 if the value has one of these ETags",
    ),
    header("Range", "bytes=0-99", "One range of the value's bytes"),
];

pub(super) static CHANGING: &[Parameter] = &[
    query("dry_run", Form::Flag, "Only plans"),
    query("wait", Form::Flag, "Answers once the ring has settled"),
];

pub(super) static NODE: &[Parameter] = &[required("name", "n1", "A member's name")];
pub(super) static SEED: &[Parameter] = &[required(
    "seed",
    "kv1:7400",
    "The QUIC address of a member of the other cluster",
)];
pub(super) static FORCE: &[Parameter] = &[query(
    "force",
    Form::Flag,
    "Goes ahead even where data may be lost",
)];
