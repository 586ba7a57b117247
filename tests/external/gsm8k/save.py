"""Saves a file of JSON lines into a folder, in each way that pandas, PyArrow and PyYAML offer."""

import json
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

source, folder = map(Path, sys.argv[1:])
rows = [json.loads(line) for line in source.read_text().split("\n") if line]
frame = pd.DataFrame(rows)

for compression in ["snappy", "gzip", "brotli", "zstd", "lz4", None]:
    frame.to_parquet(folder / f"{compression}.parquet", compression=compression, index=True, row_group_size=500)
frame.to_parquet(folder / "pages-2.parquet", data_page_version="2.0", use_dictionary=False, data_page_size=4096)

table = pa.Table.from_pandas(frame)
if "files" in frame:
    files = [list(row["files"].items()) if "files" in row else None for row in rows]
    column = pa.array(files, pa.map_(pa.string(), pa.string()))
    pq.write_table(table.drop_columns("files").append_column("files", column), folder / "map.parquet")
if frame.get("answer", frame.index).dtype == float:
    for name, kind in {"float32": pa.float32(), "decimal": pa.decimal128(12, 3)}.items():
        pq.write_table(table.set_column(1, "answer", table["answer"].cast(kind)), folder / f"{name}.parquet")
(folder / "shards").mkdir()
for at, batch in enumerate(table.to_batches(max(1, len(rows) // 12))):
    pq.write_table(pa.table(batch), folder / "shards" / f"test-{at}.parquet")

frame.to_csv(folder / "plain.csv")
frame.to_csv(folder / "excel.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
frame.to_csv(folder / "unicode.txt", sep="\t", index=False, encoding="utf-16")
pd.read_parquet(folder / "snappy.parquet").to_csv(folder / "through-arrow.csv.gz")
frame.to_json(folder / "records.json", orient="records", indent=2)
(folder / "nan.jsonl").write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
(folder / "list.yaml").write_text(yaml.safe_dump(rows, allow_unicode=True))
(folder / "documents.yaml").write_text(yaml.safe_dump_all(rows))
