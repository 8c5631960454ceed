"""A MongoDB replica set of three, with majority reads and writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from .processes import BenchError, Sandbox

Document = dict[str, Any]


class Mongo:
    def __init__(self, box: Sandbox, peer_bin: Path) -> None:
        hosts = []
        for number in range(3):
            port, directory = box.port(), box.path / f"mongo{number}"
            directory.mkdir()
            flags = ["--replSet", "bench", "--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket"]
            box.start(directory.name, peer_bin / "mongod", *flags, "--dbpath", directory, "--quiet")
            hosts.append(f"127.0.0.1:{port}")

        def initiate() -> bool:
            members = [{"_id": number, "host": host} for number, host in enumerate(hosts)]
            try:
                with MongoClient[Document](hosts[0], directConnection=True) as first:
                    first.admin.command("replSetInitiate", {"_id": "bench", "members": members})
            except PyMongoError as error:
                raise BenchError(str(error)) from None
            return True

        box.until("MongoDB to start", initiate)
        self.client = MongoClient[Document](
            hosts, replicaSet="bench", w="majority", readConcernLevel="majority"
        )
        self.products = self.client.shop.products

    def insert(self, documents: Iterable[Document]) -> None:
        self.products.insert_many(documents, ordered=False)

    def create_indexes(self) -> None:
        self.products.create_index("kind")
        self.products.create_index("price")
        self.products.create_index([("title", "text")], default_language="none")

    def find(self, conditions: Document, order_by: str | None, limit: int) -> list[object]:
        """The page as it was sent, since to decode it would time Python."""
        order = [(order_by, 1)] if order_by else None
        return list(self.products.find_raw_batches(conditions, sort=order, limit=limit))

    def total_by_kind(self) -> int:
        groups = self.products.aggregate(
            [{"$group": {"_id": "$kind", "n": {"$sum": 1}, "sum": {"$sum": "$price"}}}]
        )
        return sum(int(group["n"]) for group in groups)
