"""A small OpenAI-compatible server on loopback, whose model and faults a test can set."""

import json
import math
import re
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "judge"


def true_logit(text, bias=0.0):
    """Return the logit of a model that can compare the numbers of `labelled_rows`, and varies with the question."""
    question = text.rpartition("Question: ")[2].split("?")[0]
    numbers = re.fullmatch(r"Is (\d+) larger than (\d+)", question)
    knowledge = math.copysign(1.5, int(numbers[1]) - int(numbers[2])) if numbers else 0
    return knowledge + zlib.crc32(question.encode()) / 2**32 - 0.5 + bias


def distribution(logit):
    """Return the likeliest tokens of a model that gives 90% to the two labels."""
    yes = 1 / (1 + math.exp(-logit))
    return {" Yes": math.log(0.9 * yes), " No": math.log(0.9 * (1 - yes)), " The": -7.0, " It": -8.0}


def biased(bias):
    return lambda text: distribution(true_logit(text, bias))


class EndpointServer(ThreadingHTTPServer):
    """`model` maps a prompt's text to its top log-probabilities. `fault` may answer a request in the server's place: it
    gets the handler, and returns true if it did. Without `decode`, which maps token ids to text, there is only chat."""

    request_queue_size = 128

    def __init__(self, decode=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.decode = f"http://127.0.0.1:{self.server_port}/v1", decode
        self.model, self.fault, self.listing = biased(0), lambda _: False, {}
        self.render = lambda messages: "\n".join(one["content"] for one in messages)
        self.requests, self.answered, self.closing = [], [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def run(self, folder):
        """Answer with a checkpoint, through stock transformers and its own chat template."""
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
        lock = threading.Lock()

        def model(text):
            with lock, torch.no_grad():
                ids = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
                top = network(ids).logits[0, -1].log_softmax(-1).topk(30)
                return {tokenizer.decode(id_): float(value) for value, id_ in zip(*top, strict=True)}

        self.model, self.decode = model, tokenizer.decode
        self.render = lambda messages: tokenizer.apply_chat_template(messages, tokenize=False)
        return self

    def rows_answered(self):
        """Return the texts that were answered, apart from the back end's own fixed items."""
        return [text for text in self.answered if re.search(r"Is \d+ larger", text)]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.reply(200, {"data": [{"id": NAME, **self.server.listing}]})

    def do_POST(self):
        self.body = body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server, chat = self.server, self.path.startswith("/v1/chat/completions")
        server.requests.append(self)
        if not chat and not server.decode:
            return self.reply(400, {"error": "cannot unmarshal array into a string"})
        self.text = server.render(body["messages"]) if chat else server.decode(body["prompt"])
        self.is_row = bool(re.search(r"Is \d+ larger", self.text))
        if server.fault(self):
            return None
        top = sorted(server.model(self.text).items(), key=lambda pair: -pair[1])
        top = top[: body["top_logprobs" if chat else "logprobs"]]
        entries = [{"token": token, "logprob": value} for token, value in top]
        logprobs = {"content": [{"top_logprobs": entries}]} if chat else {"top_logprobs": [dict(top)]}
        server.answered.append(self.text)
        return self.reply(200, {"choices": [{"logprobs": logprobs}]})

    def reply(self, status, body, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError):  # the client has left
            self.send_response(status)
            for name, value in ({"Content_Length": len(content)} | headers).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(content)
        return True
