"""Cloud Storage buckets. Names are global, so `buckets` may hold those of other projects."""

import json
from pathlib import Path

from .iam import BIND_VERBS, BINDING
from .parsing import register_command, require

ACCESS_FLAGS = "uniform-bucket-level-access public-access-prevention"


class StorageCommands:
    @register_command("storage buckets list", flags="format")
    def list_buckets(self, verb, flags):
        return [it for it in self.buckets.values() if it["project"] == flags["project"]]

    @register_command("storage buckets create", flags=f"{ACCESS_FLAGS} location")
    def create_bucket(self, verb, flags, url):
        require(url not in self.buckets, "HTTPError 409: The bucket name is not available.")
        self.buckets[url] = flags | {"name": url.removeprefix("gs://"), "labels": {}}

    @register_command(
        "storage buckets update", flags=f"{ACCESS_FLAGS} update-labels lifecycle-file"
    )
    def update_bucket(self, verb, flags, url):
        bucket = self.buckets[url]
        bucket["labels"] |= flags["update-labels"]
        bucket["lifecycle"] = json.loads(Path(flags["lifecycle-file"]).read_text())
        bucket.update({name: flags[name] for name in ACCESS_FLAGS.split() if name in flags})

    @register_command(f"storage buckets {BIND_VERBS}", flags=BINDING)
    def bind_bucket(self, verb, flags, url):
        require(url in self.buckets, "NOT_FOUND")
        self.apply_binding(verb, flags, url)
