"""Counting the bytes that each user keeps, in the transactions that store and delete them."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from clustermgr.quotas.models import Kept
from clustermgr.web import queries
from clustermgr.web.queries import Argument, Compiled, PlannedOnce

# bulk_create's update_conflicts can replace a total, but not add to it.
_ADD = PlannedOnce("""
INSERT INTO quotas_kept AS old (user_id, output_bytes, file_bytes)
SELECT * FROM json_to_recordset(%s::json) AS d("user" int, output bigint, files bigint) ORDER BY 1
ON CONFLICT (user_id) DO UPDATE SET output_bytes = old.output_bytes + excluded.output_bytes,
                                    file_bytes = old.file_bytes + excluded.file_bytes
""")
_OF_USER = Compiled(Kept.objects.filter(user=Argument("user")))


def kept_by(user_id: int) -> Kept:
    return _OF_USER.first(user=user_id) or Kept(user_id=user_id, output_bytes=0, file_bytes=0)


@dataclass
class Tally:
    """One transaction's changes by user id. Saving them together takes the rows' locks in order."""

    output: Counter[int] = field(default_factory=Counter)
    files: Counter[int] = field(default_factory=Counter)

    def save(self) -> None:
        rows = [
            {"user": user, "output": self.output[user], "files": self.files[user]}
            for user in self.output.keys() | self.files.keys()
        ]
        if rows:
            queries.run(_ADD, [msgspec.json.encode(rows).decode()])
