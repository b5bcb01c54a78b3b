"""The rules that span tables. They call the store inside the caller's transaction, and write no SQL."""
