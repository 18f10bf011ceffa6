"""Small helpers that know nothing of topicbus's processes: errors, text, times, ids, files and waiting."""
