"""Random queries on random documents get the answers that SQLite gives."""

import json
import os
import random
import sqlite3
import time
import unittest
from decimal import Decimal

from nodes import cluster

SEED = int(os.environ.get("SEED", "1"))
KEYS, ROUNDS, QUERIES = 300, 3, 120
INDEXES = {"n": "number", "m": "number", "s": "string", "t": "text"}
NUMBERS = [*range(-4, 12), 2.5, -0.25, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
STRINGS = ["", "a", "ab", "abc", "b", "B", "é", "e", "茶", "a b", "😀"]
WORDS = ["green", "Green", "thé", "THE", "café", "cafe", "pot", "x1"]
SIGNS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}

SCHEMA = """
create table documents (key text primary key, body text, is_map integer);
create virtual table words using fts5(key unindexed, text, tokenize = 'unicode61 remove_diacritics 2');
create view parts as select key, name, case when name = 's' then atom else cast(atom as numeric) end as atom
from (
    select d.key, i.name, e.atom, e.type from documents d,
        (select 'n' as name union select 'm' union select 's') i,
        json_each(case when json_valid(d.body) then d.body else '{}' end, '$.' || i.name) e
    where typeof(e.key) != 'text'
) where case when name = 's' then type = 'text'
    else type in ('integer', 'real') or (type = 'text' and atom glob '*[0-9]') end;
"""


def draw_document(rng):
    """The members of a value, or for a map its fields."""

    def member(pool):
        shape = rng.random()
        if shape < 0.6:
            return rng.choice(pool)
        if shape < 0.85:
            return rng.choices(pool, k=rng.randint(0, 3))
        return rng.choice([None, True, "word", "7", 3, {"inner": 1}])

    return {
        "n": member(NUMBERS),
        "m": member(NUMBERS[:18]),
        "s": member(STRINGS),
        "t": ", ".join(rng.choices(WORDS, k=rng.randint(0, 3))),
    }


def draw_condition(rng, name):
    if name == "t":
        return {"match": " ".join(rng.choices(WORDS, k=rng.randint(1, 2)))}
    pool = STRINGS if name == "s" else NUMBERS
    operators = [*SIGNS, "in", "in", *(["prefix"] if name == "s" else [])]
    chosen = rng.sample(operators, rng.randint(1, 2))
    return {
        it: rng.choices(pool, k=rng.choice([1, 1, 4]))
        if it == "in"
        else rng.choice(pool)
        for it in chosen
    }


def sql_of_values(name, condition):
    """The values of the document `d` that meet the condition, and the parameters for that."""
    sql, parameters = f"from found where key = d.key and name = '{name}'", []
    for operator, operand in condition.items():
        if operator == "in":
            sql += f" and atom in ({', '.join('?' * len(operand))})"
            parameters += operand
        elif operator == "prefix":
            sql += " and substr(atom, 1, ?) = ?"
            parameters += [len(operand), operand]
        else:
            sql += f" and atom {SIGNS[operator]} ?"
            parameters.append(operand)
    return sql, parameters


def sql_of_matches(where):
    sql, parameters = "from documents d where true", []
    for name, condition in where.items():
        if name == "t":
            sql += " and key in (select key from words where text match ?)"
            parameters.append(condition["match"])
        else:
            values, more = sql_of_values(name, condition)
            sql += f" and exists (select 1 {values})"
            parameters += more
    return sql, parameters


class Differential(unittest.TestCase):
    def setUp(self):
        self.rng = random.Random(SEED)
        self.nodes = self.enterContext(cluster(3))
        self.db = sqlite3.connect(":memory:")
        self.addCleanup(self.db.close)
        self.db.executescript(SCHEMA)

    def send(self, method, path, body=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        answer = self.rng.choice(self.nodes).fetch(f"/v1/{path}", method, data)
        return json.loads(answer or "null", parse_float=Decimal)

    def rewrite(self, key):
        path = f"default/{key}?timeout=30s"
        for (is_map,) in self.db.execute(
            "delete from documents where key = ? returning is_map", [key]
        ).fetchall():
            self.send("DELETE", f"{'maps' if is_map else 'kv'}/{path}")
        self.db.execute("delete from words where key = ?", [key])
        shape = self.rng.random()
        if shape < 0.1:
            return
        members = {
            name: it
            for name, it in draw_document(self.rng).items()
            if self.rng.random() < 0.85
        }
        is_map = shape > 0.8
        if is_map:
            members = {
                name: str(it)
                for name, it in members.items()
                if type(it) in (str, int, float)
            }
            members["other"] = "field"
            self.send("PATCH", f"maps/{path}", {"fields": members})
        body = json.dumps(members)
        if shape < 0.15:
            members, body = {}, body[:-1]
        if not is_map:
            self.send("PUT", f"kv/{path}", body.encode())
        self.db.execute("insert into documents values (?, ?, ?)", [key, body, is_map])
        self.db.execute("insert into words values (?, ?)", [key, members.get("t", "")])

    def create_indexes(self):
        deadline = time.monotonic() + 120
        for name, holds in INDEXES.items():
            self.send(
                "PUT", f"indexes/default/{name}", {"path": f"$.{name}", "type": holds}
            )
        while not all(
            it["ready"] for it in self.send("GET", "indexes/default")["items"]
        ):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.1)

    def compare_listing(self, where):
        query = {
            "where": where,
            "limit": self.rng.choice([3, 20, 1000]),
            "reverse": self.rng.random() < 0.3,
        }
        matches, parameters = sql_of_matches(where)
        sql = f"select key {matches} order by key"
        if name := self.rng.choice([None, "n", "s"]):
            query["order_by"] = name
            values, first = sql_of_values(name, where.get(name, {}))
            extreme, direction = ("max", "desc") if query["reverse"] else ("min", "asc")
            sql = f"select key, (select {extreme}(atom) {values}) as place {matches}"
            sql += f" order by place {direction} nulls last, key {direction}"
            parameters = first + parameters
        rows = self.db.execute(sql, parameters).fetchall()

        keys, asked = [], dict(query)
        while True:
            page = self.send("POST", "query/default?timeout=60s", query)
            keys += [item["key"] for item in page["items"]]
            query["cursor"] = page["cursor"]
            if not page["cursor"]:
                break
        # Where the conditions alone decide the order, only the keys are compared.
        ordered = sum(row[1] is not None for row in rows) if name else 0
        expected = [row[0] for row in rows]
        self.assertEqual(keys[:ordered], expected[:ordered], asked)
        self.assertEqual(sorted(keys[ordered:]), sorted(expected[ordered:]), asked)
        return len(keys)

    def compare_totals(self, where):
        wanted = {"count": True, "sum": "m", "avg": "m", "min": "n", "max": "s"}
        query = {"where": where, "aggregate": wanted}
        matches, parameters = sql_of_matches(where)
        members = "select key, null as label from matches"
        if self.rng.random() < 0.5:
            query["group_by"] = "s"
            members = "select distinct m.key, atom as label from matches m"
            members += " left join found f on f.key = m.key and name = 's'"
        totals = (
            f"{it}(atom) filter (where name = '{wanted[it]}')"
            for it in ("sum", "avg", "min", "max")
        )
        sql = f"with matches as (select key {matches}), members as ({members})"
        sql += f" select label, count(distinct key), {', '.join(totals)} from members left join found using (key)"
        rows = self.db.execute(
            f"{sql} group by label order by label nulls last", parameters
        ).fetchall()

        answer = self.send("POST", "query/default?timeout=60s", query)
        groups = [it for it in answer.get("groups", [answer]) if it["count"]]
        self.assertEqual(len(groups), len(rows), query)
        for group, (label, count, total, average, lowest, highest) in zip(
            groups, rows, strict=True
        ):
            exact = [
                group.get("group"),
                *(group[it] for it in ("count", "sum", "min", "max")),
            ]
            self.assertEqual(exact, [label, count, total or 0, lowest, highest], query)
            self.assertAlmostEqual(
                group["avg"] and float(group["avg"]), average, msg=query
            )
        return len(rows)

    def test_random_queries(self):
        with_answers = 0
        for round_number in range(ROUNDS):
            for number in self.rng.sample(range(KEYS), KEYS // (1 + round_number)):
                self.rewrite(f"k{number}")
            # The first documents are found by the build, and the others as they are written.
            self.create_indexes()
            self.db.executescript(
                "drop table if exists found; create table found (key, name, atom);"
                "insert into found select * from parts; create index by_key on found (key, name)"
            )
            for _ in range(QUERIES):
                names = self.rng.sample(
                    list(INDEXES), self.rng.choice([0, 1, 1, 1, 2, 2, 3])
                )
                where = {name: draw_condition(self.rng, name) for name in names}
                is_listing = where and self.rng.random() < 0.7
                with_answers += bool(
                    (self.compare_listing if is_listing else self.compare_totals)(where)
                )
        self.assertGreater(with_answers, ROUNDS * QUERIES // 2)
