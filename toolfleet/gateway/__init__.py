"""The HTTP gateway and the approval console. Needs the `serve` extra.

`app` assembles it. A request goes through `endpoint` to a handler in `batches`, `approvals` or `overview`.
"""
