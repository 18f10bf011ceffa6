"""What a scripted model is asked, and the steps that it can take."""

from dataclasses import dataclass, field


@dataclass
class Request:
    body: dict  # As the agent sent it.
    prompts: list[str] = field(default_factory=list)  # The user's texts in the whole conversation.
    results: list[str] = field(default_factory=list)  # What tools have returned since the newest prompt.

    @property
    def prompt(self):
        return self.prompts[-1] if self.prompts else ""

    @property
    def wants_title(self):
        return not self.body.get("tools") or "generate a very short title" in self.prompt.lower()

    def add_user_text(self, text):
        """Adds a prompt, unless the text is context that the agent has put in the user's name."""
        is_context = text.lstrip().startswith(("<system-reminder>", "<environment_context>"))
        if not is_context or "<task-notification>" in text:
            self.prompts.append(text)
            self.results.clear()


@dataclass
class Say:
    text: str


@dataclass
class Run:
    """Calls the agent's shell tool."""

    command: str


@dataclass
class Write:
    """Calls the agent's tool that makes a file. The path may be relative to the workspace."""

    path: str
    content: str


@dataclass
class Call:
    """Calls any tool by the agent's own name for it. Codex's custom tools take a string as arguments."""

    name: str
    arguments: dict | str
    extra: dict = field(default_factory=dict)  # More fields for Codex's item, such as `namespace` or `type`.


@dataclass
class Fail:
    """Answers with an HTTP error."""

    status: int
    body: dict
    headers: dict = field(default_factory=dict)


@dataclass
class Drop:
    """Closes the connection just after the reply has begun."""
