"""The files that a table's rows name. Rows are data, so nothing here trusts them.

`fetcher` says what a value may name. `client` gets a URL, with retries, over a `connection`.
"""
