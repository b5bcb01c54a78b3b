"""All of cronfan's SQL. Functions take a transaction and return small typed values.

Rows are locked in the order job, run, worker, item, and the leader's row last.
"""
