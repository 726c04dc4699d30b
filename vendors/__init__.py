"""Ways for requests to reach people and for their answers to come back.

`request_sheet.py` writes requests as a spreadsheet. On the way back, `label_rows.py` finds a file's columns,
`answer_files.py` reads what its rows say, and `importing.py` (answers) or `periods.py` (a log) works out what is new.
`label_studio/` does both directions through Label Studio's API.
"""
