"""A batch's state: each call's own copy, what the call changed, and the merge of those changes."""
