"""Parses SRT, VTT, ASS and JSON subtitles into raw cues, and refuses what a library would quietly drop."""

import html
import json
import logging
import re
from collections.abc import Callable
from pathlib import Path

import pysubs2
import webvtt
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from grounding_core.errors import InputError
from grounding_core.media.cues import RawCue
from grounding_core.media.times import Time
from grounding_core.validation import field_faults

logger = logging.getLogger(__name__)

# Wider than what the libraries accept, so that a mistyped timing line is noticed and not taken for speech.
_TIMING = re.compile(r"^[ \t]*-?\d+:[\d:., ]{1,20}[-–—]{1,3} ?>.*", re.MULTILINE)
_JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*["}])')
_ASS_SECTION = re.compile(r"^[ \t]*\[(Script Info|Events)\]", re.MULTILINE)
_VTT_NON_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
# Only tags that subtitles use: in a programming lesson, "<div>" and "{x}" are speech.
_MARKUP = re.compile(r"</?(?:[biuscv]|font|span|lang|ruby|rt)(?:[ .][^<>]*)?>|<\d+:[\d:.]+>|\{\\[^{}]*\}", re.I)
_LINE_BREAK = re.compile(r"\\N|(?i:<br ?/?>)")
_ENTITY = re.compile(r"&#?\w+;")


def parse_subtitles(text: str, path: Path | str) -> list[RawCue]:
    """The format is told by the content, since files are often misnamed. Cues keep their line breaks."""
    if _JSON_START.match(text):
        return _json_cues(text, path)
    text = "\n".join(line.strip() for line in text.split("\n"))
    if _ASS_SECTION.search(text):
        return _every_cue(_ass_cues, re.compile(r"^Dialogue:.*", re.MULTILINE), text, path)
    is_vtt, first = text.lstrip().startswith("WEBVTT"), _TIMING.search(text)
    if not is_vtt and not first:
        raise InputError(f"{path}: not subtitles in a known format (SRT, VTT, ASS, Whisper or YouTube JSON)")
    *preamble, _ = text[: first.start() if first else 0].split("\n\n")
    if stray := [block for block in map(str.strip, preamble) if block and not _VTT_NON_CUE.match(block)]:
        logger.warning("%s: the text before the first timed cue is left out: %.80r", path, " ".join(stray))
    return _every_cue(_vtt_cues if is_vtt else _srt_cues, _TIMING, text, path)


def _every_cue(
    parse: Callable[[str], list[RawCue]], opening: re.Pattern[str], text: str, path: Path | str
) -> list[RawCue]:
    """Parses the text, and if it gives fewer cues than it opens, names the line at fault."""

    def attempt(part: str) -> list[RawCue]:
        try:
            return parse(part)
        except (ValueError, pysubs2.Pysubs2Error):
            return []

    openings = list(opening.finditer(text))
    if len(cues := attempt(text)) == len(openings):
        return cues
    for line in openings:
        if not attempt(line[0]):
            number = text.count("\n", 0, line.start()) + 1
            raise InputError(f"{path}:{number}: cannot read the times in {line[0][:80]!r}")
    raise InputError(f"{path}: malformed subtitles: {len(openings)} timing lines give {len(cues)} cues")


def _plain(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub("", _LINE_BREAK.sub("\n", text)))


def _srt_cues(text: str) -> list[RawCue]:
    if any(len(pysubs2.time.TIMESTAMP.findall(line)) != 2 for line in _TIMING.findall(text)):
        raise ValueError("a timing line that pysubs2 would take for speech")
    # pysubs2 takes a number that ends a cue for the next cue's index, so every cue gets an index to follow it.
    text = _TIMING.sub(lambda line: ("0\n" if text.endswith("\n\n", 0, line.start()) else "") + line[0], text)
    events = pysubs2.SSAFile.from_string(text + "\n\n0\n", format_="srt", keep_html_tags=True)
    return [(event.start / 1000, event.end / 1000, _plain(event.text)) for event in events]


def _vtt_cues(text: str) -> list[RawCue]:
    # webvtt-py drops text that follows a blank line or holds an arrow, so it is escaped and joined to its cue.
    text = "\n".join(line if _TIMING.match(line) else line.replace("-->", "--&gt;") for line in text.split("\n"))
    kept = []
    for block in re.split(r"\n\n+", text.strip()):
        opens_cue = any(_TIMING.match(line) for line in block.split("\n")[:2])
        if _TIMING.search(block) or not _VTT_NON_CUE.match(block):
            kept.append(("\n\n" if opens_cue else "\n") + block)
    captions = webvtt.from_string("WEBVTT" + "".join(kept)).captions
    return [
        (
            caption.start_time.in_milliseconds() / 1000,
            caption.end_time.in_milliseconds() / 1000,
            _plain(caption.raw_text),
        )
        for caption in captions
    ]


def _ass_cues(text: str) -> list[RawCue]:
    events = [event for event in pysubs2.SSAFile.from_string(text, format_="ass") if not event.is_comment]
    return [(event.start / 1000, event.end / 1000, "" if event.is_drawing else event.plaintext) for event in events]


class _Segment(BaseModel):
    """As Whisper, its transformers pipeline, whisper.cpp and youtube-transcript-api write it."""

    text: str | None
    start: Time | None = Field(
        None, validation_alias=AliasChoices("start", AliasPath("timestamp", 0), AliasPath("timestamps", "from"))
    )
    end: Time | None = Field(
        None, validation_alias=AliasChoices("end", AliasPath("timestamp", 1), AliasPath("timestamps", "to"))
    )
    duration: Time | None = None

    def cue(self) -> RawCue:
        end = self.end
        if end is None and self.start is not None and self.duration is not None:
            end = round(self.start + self.duration, 6)
        return self.start, end, _plain(self.text or "")


def _json_cues(text: str, path: Path | str) -> list[RawCue]:
    try:
        segments = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg.removesuffix(' at')}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid JSON: nested too deeply, or a number is too long") from error
    if isinstance(segments, dict):
        segments = next(
            (segments[key] for key in ("segments", "chunks", "transcription", "snippets") if key in segments), None
        )
    if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
        raise InputError(f'{path}: JSON subtitles must be a list of {{"start", "end", "text"}}, bare or as "segments"')
    cues = []
    for number, segment in enumerate(segments, start=1):
        try:
            cues.append(_Segment.model_validate(segment).cue())
        except ValidationError as error:
            raise InputError(f"{path}: cue {number}: {'; '.join(field_faults(error))}") from error
    return cues
