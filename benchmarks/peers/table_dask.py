"""Shuffle, standardize and write four shards with Dask DataFrame, on threads and with the data kept in memory."""

import sys

import dask
import dask.dataframe as dd
import numpy as np

source, output = sys.argv[1:]
frame = dd.read_parquet(source).persist()
features = [name for name in frame.columns if name != "label"]
mean, std = (each.astype("float32") for each in dask.compute(frame[features].mean(), frame[features].std(ddof=0)))


def scaled_and_dealt(part, partition_info=None):
    shards = np.random.default_rng(partition_info["number"] if partition_info else 0).integers(0, 2**30, len(part))
    return ((part[features] - mean) / std).assign(label=part["label"], shard=shards)


def mixed(part):
    return part.sample(frac=1, random_state=0).drop(columns="shard")


shards = frame.map_partitions(scaled_and_dealt).shuffle(
    "shard", npartitions=4, shuffle_method="tasks", ignore_index=True
)
shards.map_partitions(mixed).to_parquet(output, compression=None, use_dictionary=False, write_index=False)
