"""The HTTP gateway and the console. Needs the `serve` extra.

`app` assembles it. A request goes through `connections` and `endpoint` to a handler in `batches`,
`approvals`, `operating` or `overview`. The console is in `static`.
"""
