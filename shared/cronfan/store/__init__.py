"""All of cronfan's SQL. Functions take a transaction and return small typed values.

Rows are locked in the order limit, job, repair, run, worker, item. A parent's come before its follower's, and the
leader's row comes last.
"""
