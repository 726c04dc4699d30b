"""The rules for classes, labels, votes, requests, budgets and audits. Nothing here does I/O.

A label is a `targets.Target`, in the class ids of `classes`, and `kinds` reads and compares labels. `history`, `votes`
and `periods` work out which label stands. `budget`, `spending` and `sharing` say how many may be bought, and `audits`,
`audit_pace` and `worth` what they have achieved. The stages apply these rules to the records in `stats`.
"""
