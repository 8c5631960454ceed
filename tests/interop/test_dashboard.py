"""The dashboard in Chromium. Most tests run twice: see the two classes at the end."""

import base64
import re
import socket
import unittest
from pathlib import Path

import dashboard_case
from browser import REMOTE_NAME, KeyboardUser, Site
from nodes import SECRET, serve
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
EXPIRY = "2099-01-31T12:00:00Z"


def setUpModule():
    stage = unittest.enterModuleContext(dashboard_case.stage())
    dashboard_case.DashboardCase.stage = stage


class Editing:
    def test_binary_siblings_are_kept_whole_and_never_merged(self):
        self.make_siblings(self.path("k"), (PNG, "image/png"), (b"\xff\x00", "a/b"))
        self.open("k")
        self.shows("cannot be merged")
        expect(self.button("Merge as text")).to_have_count(0)

        keep = self.button(
            "Keep this", self.detail.locator(".sibling", has_text="image/png")
        )
        held = self.hold("**/v1/kv/*/k?ttl=*")
        self.user.press_twice(keep)
        self.release(held)
        self.shows("Done.")
        self.assertEqual(len(self.writes), 1)
        kept = self.site.ask("GET", self.path("k"))
        self.assertEqual((kept.body, kept.headers["Content-Type"]), (PNG, "image/png"))

    def test_a_merge_keeps_line_ends_and_survives_a_failure(self):
        self.make_siblings(
            self.path("k"), (b"a\r\nb\r\n", "text/csv"), (b"{}", "application/json")
        )
        self.open("k")
        self.press("Merge as text")
        self.write("Value", "a\nb\nc\n")
        self.page.route("**/v1/kv/*/k?ttl=*", lambda route: route.abort(), times=1)
        self.press("Write the merge")
        self.shows("may have been applied")
        expect(self.detail.get_by_label("Value")).to_have_value("a\nb\nc\n")

        self.commit("Write the merge")
        merged = self.site.ask("GET", self.path("k"))
        self.assertEqual(merged.body, b"a\r\nb\r\nc\r\n")
        self.assertEqual(merged.headers["Content-Type"], "text/plain; charset=utf-8")

    def test_siblings_in_a_field_are_resolved(self):
        json = "application/json"
        self.make_siblings(self.path("m/f", "maps"), (b"[1]", json), (b"[2]", json))
        self.open("m")
        self.user.press(self.detail.get_by_role("link", name="2 siblings"))
        self.press("Merge as text")
        self.press("Write the merge")
        self.shows("The text is not JSON")
        self.write("Value", "[1, 2]")
        self.commit("Write the merge")
        merged = self.site.ask("GET", self.path("m/f", "maps"))
        self.assertEqual(
            (merged.body, merged.headers["Content-Type"]), (b"[1, 2]", json)
        )

    def test_new_namespaces_of_each_kind_take_edits(self):
        self.visit(f"keys/{self.namespace}")
        form = self.page.locator("#new-namespace")
        for kind, setting, value in (
            ("transactional", "transactions", True),
            ("cache", "storage", "memory"),
        ):
            self.namespace += kind
            self.user.press(form.locator("summary"))
            self.user.write(form.get_by_label("Name"), self.namespace)
            self.user.choose(form.get_by_label("Kind"), kind)
            self.user.press(self.button("Create", form))
            expect(self.page.locator("#namespace")).to_have_value(self.namespace)
            expect(self.page.locator("#keys")).to_contain_text("Nothing here")
            self.assertEqual(
                self.site.ask("GET", f"namespaces/{self.namespace}").json()[setting],
                value,
            )

            self.put("a%2Fb", b"old")
            self.user.write(self.page.get_by_label("Key or prefix"), "a/b")
            self.user.press(self.page.locator("#open"))
            self.press("Edit")
            self.write("Value", "new")
            self.commit("Save")
            self.assertEqual(self.stored("a%2Fb"), b"new")
            self.visit(f"keys/{self.namespace}")


class Reading:
    def test_an_index_is_made_and_queried_with_every_digit(self):
        self.put("near", b'{"id": 9007199254740992}')
        self.put("exact", b'{"id": 9007199254740993}')
        self.visit(f"keys/{self.namespace}")
        finder, found = self.page.locator("#queries"), self.page.locator("#keys")
        self.user.press(finder.get_by_text("Find by content"))
        self.user.press(finder.get_by_text("New index"))
        self.user.write(finder.get_by_label("Index", exact=True), "id")
        self.user.write(finder.get_by_label("Path"), "$.id")
        finder.get_by_label("Type").select_option("number")
        self.user.press(self.button("Create index", finder))
        expect(finder).to_contain_text("number at $.id, ready")

        def find(query):
            self.user.write(finder.get_by_label("Query"), query)
            self.user.press(self.button("Find", finder))

        find('{"where": {"id": 9007199254740993}}')
        expect(found.get_by_role("link")).to_have_text(["exact"])
        find('{"aggregate": {"sum": "id"}}')
        expect(found.get_by_role("cell")).to_have_text(["2", "18014398509481985"])
        find('{"where": {"kind": "tea"}}')
        expect(found).to_contain_text("index create kind")

    def test_a_value_is_shown_whole_or_says_what_is_left(self):
        text = "0123456789" * 24 + "end."
        self.put("text", text.encode())
        self.open("text")
        self.shows("244 bytes")
        expect(self.detail.locator("pre")).to_have_text(text)
        self.assertGreater(self.detail.locator("pre").bounding_box()["width"], 300)

        self.put("json", b'{"id":9007199254740993,"a":[],"s":"x\\",y"}')
        self.open("json")
        self.assertEqual(
            self.detail.locator("pre").text_content(),
            '{\n  "id": 9007199254740993,\n  "a": [],\n  "s": "x\\",y"\n}',
        )

        self.put("image", PNG, "application/octet-stream")
        self.open("image")
        expect(self.detail.locator("img")).to_have_js_property("naturalWidth", 1)

        binary = bytes(range(256)) * 65
        self.put("binary", binary)
        self.open("binary")
        self.shows("The first 16,384 of 16,640 bytes")
        self.press("Show more")
        self.shows("0040f0  f0 f1")
        with self.page.expect_download() as download:
            self.press("Download")
        self.assertEqual(Path(download.value.path()).read_bytes(), binary)

    def test_collections_have_pages_and_counters_are_exact(self):
        members = [f"m{number:03}" for number in range(250)]
        self.site.ask("PATCH", self.path("set", "sets"), {"add": members})
        self.site.ask("POST", self.path("list", "lists"), {"push": members})
        for key, first_count in (
            ("set", "1–100, more may follow"),
            ("list", "1–100 of 250"),
        ):
            self.open(key)
            self.shows(first_count)
            self.press("Next")
            self.shows("101–200")
            self.press("Next")
            self.shows("201–250 of 250")
            expect(self.detail.locator(".page code")).to_have_text(members[200:])

        self.site.ask("POST", self.path("counter", "counters"), {"by": 2**53 + 1})
        self.open("counter")
        expect(self.detail.locator(".counter")).to_have_text(str(2**53 + 1))
        self.write("Amount", str(2**60 + 1))
        self.commit("Add")
        expect(self.detail.locator(".counter")).to_have_text(str(2**60 + 2**53 + 2))

    def test_the_key_that_was_chosen_last_stays(self):
        self.put("slow", b"the first")
        self.put("fast", b"the second")
        self.visit(f"keys/{self.namespace}")
        held = self.hold("**/v1/kv/*/slow")
        with self.page.expect_request("**/v1/kv/*/slow"):
            self.user.press(self.page.get_by_role("link", name="slow"))
        if self.is_remote:
            self.user.press(self.detail.locator(".back"))
        self.user.press(self.page.get_by_role("link", name="fast"))
        self.shows("the second")
        with self.page.expect_event(
            "requestfinished", lambda request: request.url.endswith("/slow")
        ):
            self.release(held)
        # By the end of a later request, the page has dealt with the slow one's answer.
        self.page.evaluate("fetch('healthz').then(answer => answer.text())")
        self.shows("the second")
        expect(self.detail).not_to_contain_text("the first")


class Watching:
    def lone_node(self):
        """A node with the default settings that is not on loopback, for a test that would disturb the others."""
        flags = self.stage.tls_flags if self.is_remote else []
        node = self.enterContext(serve("alone", *flags, http="0.0.0.0:0"))
        self.site = Site(node, REMOTE_NAME, self.site.trust)
        dashboard_case.wait_until_settled(self.site, 1)
        self.page.goto(self.site.url)
        return node

    def test_the_cluster_is_readable_and_its_lists_hold_still(self):
        self.put("big", bytes(range(256)) * 8)
        self.visit("")
        expect(self.page.locator("#state")).to_have_text("healthy")
        expect(self.page.locator("#ring .name")).to_have_text(["n0", "n1", "n2"])
        expect(self.page.locator("#nodes tr").first).to_contain_text("within 1 s")
        expect(self.page.locator("#rate-chart")).to_contain_text(
            re.compile("0/s.*60 s ago.*now")
        )
        expect(self.page.locator("#insight")).to_contain_text(
            "Batches and scans are not counted"
        )
        expect(self.page.locator("#insight")).to_contain_text("Sizes after compression")

        # The focus stays on a row while a poll changes the ranking, and Tab goes on from there.
        insight = self.site.ask("GET", "insight").json()
        insight["hottest"] = [{"namespace": self.namespace, "key": "big", "amount": 5}]
        self.page.route("**/v1/insight", lambda route: route.fulfill(json=insight))
        link = self.page.locator("#hottest a")
        expect(link).to_have_text([f"{self.namespace} / big"])
        keyboard = KeyboardUser(self.page)
        keyboard.reach(link)
        insight["hottest"] = [
            {**insight["hottest"][0], "key": key, "amount": 7}
            for key in ("other", "big")
        ]
        expect(self.page.locator("#hottest span")).to_have_text(["7/s"])
        expect(link).to_be_focused()
        self.page.keyboard.press("Tab")
        expect(self.page.locator("#largest a").first).to_be_focused()
        self.user.press(link.filter(has_text="big"))
        self.shows("2,048 bytes")

    def test_a_dead_peer_and_a_wrong_clock_are_named(self):
        # tests/cluster/clocks.rs shows that a wrong clock gives this status.
        status = self.site.ask("GET", "cluster").json()
        status["waiting"] = ["the clock of n1 is 365 days ahead of the cluster's time"]
        status["nodes"][1]["clock_offset_seconds"] = 365 * 86_400
        status["nodes"][2]["alive"] = False
        self.page.route("**/v1/cluster", lambda route: route.fulfill(json=status))
        self.visit("")
        expect(self.page.locator("#state")).to_have_text("1 down")
        expect(self.page.locator("#waiting li")).to_have_text(status["waiting"])
        expect(self.page.locator("#nodes .pill")).to_have_text(
            ["up", "up", "365 days ahead", "down"]
        )

    def test_each_region_has_a_row(self):
        # tests/cluster/regions.rs shows that regions give this status.
        status = self.site.ask("GET", "cluster").json()
        status["nodes"][2]["region"] = "us"
        fields = ("name", "nodes", "alive", "round_trip_seconds", "behind_seconds")
        rows = [("default", 2, 2, 0.0004, 0), ("us", 1, 0, None, 12.5)]
        status["regions"] = [dict(zip(fields, row, strict=True)) for row in rows]
        self.page.route("**/v1/cluster", lambda route: route.fulfill(json=status))
        self.visit("")
        expect(self.page.locator("#regions td")).to_have_text(
            ["default", "2 of 2 up", "0.4 ms", "0.0 s", "n0 n1"]
            + ["us", "0 of 1 up", "–", "12.5 s", "n2"]
        )

    def test_the_page_is_stale_once_its_node_is_dead(self):
        node = self.lone_node()
        self.sign_in(SECRET)
        expect(self.page.locator("#waiting")).to_contain_text("until more nodes join")
        expect(self.page.locator("#ring")).to_contain_text("1,024 partitions")
        expect(self.page.locator("#ring circle")).to_have_count(1)
        expect(self.page.locator("#rate")).to_contain_text("/s")

        node.kill()
        expect(self.page.locator("#state")).to_contain_text("Stale since")
        expect(self.page.locator("#nodes .pill")).to_have_text("unknown")
        expect(self.page.locator("#rate")).to_have_text("–")
        expect(self.page.locator("#cluster-view")).to_have_css("opacity", "0.5")

    def test_a_token_that_is_wrong_or_limited_is_explained(self):
        self.lone_node()
        self.site.ask("PUT", f"namespaces/{self.namespace}")
        self.put("k", b"visible")
        rights = {"name": "reader", "access": "read", "namespaces": [self.namespace]}
        token = self.site.ask("POST", "tokens", rights).json()["token"]

        self.sign_in(f"“{token}”")
        expect(self.page.locator("#sign-in-error")).to_contain_text("curly quotes")
        self.sign_in("wrong")
        expect(self.page.locator("#sign-in-error")).to_contain_text("neither")
        self.sign_in(token)
        expect(self.page.locator("#no-insight")).to_contain_text(
            "may read all namespaces"
        )
        expect(self.page.locator("#hottest")).to_be_hidden()

        self.user.press(self.page.locator("#keys-link"))
        self.user.press(self.page.get_by_role("link", name="k", exact=True))
        self.shows("This token may only read")
        expect(self.button("Edit")).to_have_count(0)
        self.user.press(self.page.locator("#sign-out"))
        expect(self.page.locator("#token")).to_be_visible()
        expect(self.page.locator("body")).not_to_contain_text("visible")


class Safeguards:
    """What depends on neither the screen nor the listener."""

    def test_saving_changes_nothing_that_was_not_edited(self):
        for key, value in ("mixed", b"\xef\xbb\xbfa\r\nb\nc\r"), ("latin", b"caf\xe9"):
            self.put(f"{key}?ttl={EXPIRY}", value, "text/csv")
            self.open(key)
            self.shows("2099-01-31 12:00:00 UTC")
            self.press("Edit")
            self.commit("Save")
            saved = self.site.ask("GET", self.path(key))
            self.assertEqual(saved.body, value)
            self.assertEqual(saved.headers["Content-Type"], "text/csv")
            self.assertEqual(saved.headers["Ringkv-Expires"], EXPIRY)

    def test_an_edit_keeps_a_renewal_and_the_expiry_of_a_map(self):
        renewed = "2100-01-01T00:00:00Z"
        self.put(f"k?ttl={EXPIRY}", b"v")
        self.open("k")
        self.press("Edit")
        self.site.ask("PATCH", self.path("k"), {"ttl": renewed})
        self.commit("Save")
        self.shows("2100-01-01")

        self.site.ask(
            "PATCH", self.path("m", "maps"), {"fields": {"f": "v"}, "ttl": EXPIRY}
        )
        self.open("m/f")
        self.press("Edit")
        self.commit("Save")
        self.site.ask("PATCH", self.path("m", "maps"), {"ttl": renewed})
        field = self.site.ask("GET", self.path("m/f", "maps"))
        self.assertEqual(field.headers["Ringkv-Expires"], renewed)

    def test_an_edit_never_replaces_a_write_that_it_has_not_seen(self):
        self.open("k")
        self.press("Create it")
        self.write("Value", "first")
        self.commit("Save")
        self.assertEqual(self.stored("k"), b"first")

        self.press("Edit")
        self.write("Value", "mine")
        self.put("k", b"theirs")
        self.press("Save")
        self.shows("has changed since it was read")
        expect(self.detail.get_by_label("Value")).to_have_value("mine")
        self.assertEqual(self.stored("k"), b"theirs")

        self.press("Reload")
        self.shows("theirs")
        self.commit("Delete")
        self.shows("There is no such key. It was deleted")

    def test_members_are_added_and_removed(self):
        self.site.ask("PATCH", self.path("set", "sets"), {"add": ["old"]})
        self.site.ask("PUT", self.path("ranks/old", "sorted-sets"), {"score": 1})
        for key, route, verb in (
            ("set", "sets", "Add"),
            ("ranks", "sorted-sets", "Set score"),
        ):
            self.open(key)
            self.write("Member", "a/b")
            if key == "ranks":
                self.write("Score", "inf")
            self.press(verb)
            self.shows("1–2 of 2")
            self.user.press(
                self.button("Remove", self.detail.locator("tr", has_text="old"))
            )
            self.shows("1–1 of 1")
            items = self.site.ask("GET", self.path(key, route)).json()["items"]
            self.assertEqual([item["member"] for item in items], ["a/b"])
        self.write("Expiry", EXPIRY)
        self.commit("Set expiry")
        self.shows("2099-01-31 12:00:00 UTC")
        self.commit("Delete")
        self.shows("There is no such key")

    def test_kept_siblings_keep_a_renewal_and_gone_ones_are_not_written(self):
        text = "text/plain"
        self.make_siblings(self.path("k"), (b"a", text), (b"b", text))
        self.site.ask("PATCH", self.path("k"), {"ttl": EXPIRY})
        self.open("k")
        self.site.ask("PATCH", self.path("k"), {"ttl": "2100-01-01T00:00:00Z"})
        self.press("Merge as text")
        self.commit("Write the merge")
        self.shows("2100-01-01")

        self.namespace += "cache"
        self.site.ask("PUT", f"namespaces/{self.namespace}", {"storage": "memory"})
        self.put("login?ttl=1h", b"in")
        self.open("login")
        self.press("Edit")
        self.site.ask("DELETE", self.path("login"))
        self.press("Save")
        self.shows("nothing was written")
        self.assertEqual(self.site.ask("GET", self.path("login")).status, 404)

    def test_a_large_value_is_not_loaded_and_so_cannot_be_written_back(self):
        self.site.ask("PUT", f"namespaces/{self.namespace}", {"max_value": "1GiB"})
        film = b"x" * (17 << 20), "text/plain"
        self.put("alone", *film)
        self.make_siblings(self.path("both"), film, (b"small", "text/plain"))
        for key, keepable in ("alone", 0), ("both", 1):
            self.open(key)
            self.shows("too large to show")
            expect(self.button("Keep this")).to_have_count(keepable)
            expect(self.button("Edit").or_(self.button("Merge as text"))).to_have_count(
                0
            )

    def test_a_member_shows_its_expiry_and_a_newer_add_stays(self):
        member = self.path(f"set/a?ttl={EXPIRY}", "sets")
        self.site.ask("PUT", member)
        self.open("set")
        self.shows("2099-01-31 12:00:00 UTC")
        self.site.ask("PUT", self.path("set/a", "sets"))
        self.press("Remove")
        expect(self.detail.locator(".page td").nth(1)).to_have_text("never")

        self.write("Expiry", "2020-01-01")
        self.press("Set expiry")
        self.shows("has passed")
        self.write("Expiry", "2098-01-31 12:00:00 UTC")
        self.commit("Set expiry")
        self.shows("2098-01-31 12:00:00 UTC")

    def test_questions_name_what_would_be_lost(self):
        self.site.ask("PUT", f"namespaces/{self.namespace}", {"history": 5})
        self.put("k", b"v")
        self.open("k")
        self.accepts_questions = False
        self.press("Delete")
        self.press("Edit")
        self.write("Value", "mine")
        self.press("Reload")
        with self.page.expect_event("dialog"):
            self.user.press(self.page.locator("#cluster-link"))
        expect(self.page).to_have_url(re.compile("/k$"))
        expect(self.detail.get_by_label("Value")).to_have_value("mine")
        self.assertIn("history", self.questions[0])
        self.assertEqual(self.questions[1:], 2 * ["Discard what you have typed?"])

    def test_a_limited_token_is_shown_as_such(self):
        node = self.lone_node()
        self.site.ask("PATCH", "maps/default/t:m", {"fields": {"a:x": "1", "b": "2"}})
        limits = {"access": "write", "prefix": "t:", "families": ["a:"]}
        token = self.site.ask("POST", "tokens", {"name": "part", **limits}).json()
        self.sign_in(token["token"])
        expect(self.page.locator("#identity")).to_contain_text("begin with t:")
        self.page.goto(f"{Site(node, REMOTE_NAME).url}#/keys/default/t:m")
        self.shows("sees only the fields that begin with a:")
        expect(self.button("Delete")).to_have_count(0)

    def test_names_that_look_alike_are_told_apart(self):
        for key in "%5Cxff", "%FF", "a%20":
            self.put(key, b"")
        self.visit(f"keys/{self.namespace}")
        expect(self.page.locator("#keys a")).to_have_text(
            ["\\x5cxff", "a\\x20", "\\xff"]
        )

    def test_odd_names_and_values_stay_data(self):
        self.put("%3Cb%3E%FF", MARKUP.encode(), "text/html")
        self.put(
            "svg",
            b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>",
            "image/svg+xml",
        )
        self.visit(f"keys/{self.namespace}")
        self.user.press(self.page.get_by_role("link", name="<b>\\xff"))
        expect(self.detail.locator("pre")).to_have_text(MARKUP)
        self.open("svg")
        self.shows("onload")
        expect(self.page.locator("#keys-view").locator("img, svg, b")).to_have_count(0)
        self.open("..")
        self.shows("A browser cannot put the name .. in a URL")

    def test_a_file_becomes_the_value(self):
        self.open("k")
        self.press("Create it")
        file = {"name": "dot.png", "mimeType": "image/png", "buffer": PNG}
        self.detail.get_by_label("Replace with a file").set_input_files(file)
        self.commit("Save")
        self.shows("image/png")
        self.assertEqual(self.stored("k"), PNG)

    def test_a_stream_is_explained(self):
        with socket.create_connection(
            ("127.0.0.1", self.site.node.resp_port), 30
        ) as redis:
            redis.sendall(b"XADD events * a b\r\n")
            self.assertEqual(redis.recv(1), b"$")
        self.namespace = "default"
        self.open("events")
        self.shows("Read it with XRANGE")


class DesktopWithMouse(
    Safeguards, Editing, Reading, Watching, dashboard_case.DashboardCase
):
    is_remote = False


class PhoneWithKeyboardOverTls(
    Editing, Reading, Watching, dashboard_case.DashboardCase
):
    is_remote = True
