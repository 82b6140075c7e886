"""Online Retail retrained week by week over its last three months, beside cold fits of the same weeks."""

import argparse
import shutil

import pandas as pd

import mfspark
from benchmarks.measuring import session, show


def run(arguments: argparse.Namespace) -> None:
    spark, folder = session(arguments.cores, arguments.folder), arguments.folder / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    source = arguments.data / "online-retail/transactions.parquet"

    def retrain(store: str, day: str, *extra: object, table: object = source) -> dict:
        reading = ["--feedback", "implicit", "--rating-col", "Quantity", "--time-col", "InvoiceDate", "--as-of", day]
        return mfspark.run(["retrain", "--input", table, "--store", folder / store, *reading, *extra], spark)

    rows = []
    for day in pd.date_range(end="2011-12-09", periods=14, freq="7D").strftime("%Y-%m-%d"):
        if day == "2011-12-09":
            orders = pd.read_parquet(source)
            spoiled = {"truncated": orders[len(orders) // 2 :]}
            spoiled |= {
                f"shuffled {name}": orders.assign(**{name: orders[name].sample(frac=1, random_state=0).to_numpy()})
                for name in ("Quantity", "StockCode")
            }
            for name, table in spoiled.items():
                table.to_parquet(folder / "spoiled.parquet")
                try:
                    print(name, "was published as", retrain("store", day, table=folder / "spoiled.parquet")["version"])
                except mfspark.RejectedError as error:
                    print(f"{name}: {error}")
        warm, cold = retrain("store", day), retrain("empty", day, "--dry-run")
        row = {"week": day, "start": warm["start"], "sweeps": len(warm["sweeps"]), "cold sweeps": len(cold["sweeps"])}
        ndcg = warm["quality"]["value"]
        row |= {
            "NDCG@20": ndcg,
            "of cold": f"{ndcg / cold['quality']['value']:.1%}",
            "popularity": warm["quality"]["baseline"],
        }
        rows.append(row | {name: warm.get(name, "") for name in ("drift", "top_overlap", "published")})
    show("Weekly replay", rows)
