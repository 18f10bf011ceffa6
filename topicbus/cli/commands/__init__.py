"""One module for each command or group, which defines it under the same name.

A module here declares the arguments and the help. `topicbus --help` imports them all, so each command imports
what it needs only when it runs. Longer commands do their work in a module of `topicbus`, such as `follow`.
"""
