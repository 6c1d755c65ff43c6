"""Makes a model of any program that reads a conversation and prints its reply.

With `-m "piped/llm -m mistral"`, each request runs `llm -m mistral`.
"""

import shlex
import subprocess


def setup(hames):
    @hames.provider
    def piped(request):
        text = "\n\n".join(f"[{each['role']}]\n{each['content']}" for each in request.chat)
        command = shlex.split(request.model)
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout
