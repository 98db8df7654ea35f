"""Each model provider's shapes: its calls in, its schemas and results out.

A provider's module holds what is true of that provider, mostly as tables. `calls` reads by those tables,
`schemas` offers tools by them, and neither imports an SDK.
"""
