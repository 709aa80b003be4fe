"""Errors of HTTP and storage clients.

They are those of urllib, requests, urllib3, httpx, aiohttp, botocore, fsspec and its file systems,
Azure's storage, TensorStore, huggingface_hub and W&B. Each wraps the one below it, so the rows that
know most come first.
"""

from __future__ import annotations

from .row import ABSEIL, RAISED, SAYS, UNQUOTED, Signature, errno

_BEFORE_A_STATUS = (
    r"(?:HTTP(?: Error|/1\.1)? |(?i:client|server) error [(']|An error occurred \("
    r"|(?i:error code|returned error|status(?:[ _]code)?)[:=]? ?|\(Error )"
)
_AFTER_A_STATUS = r"(?: (?:Client|Server) Error| (?:GET|HEAD|PUT|POST) |, message=)"
# These quote the error that they wrap, so their whole line is read.
_CLIENT = (
    r"(?:\w{0,30}Connect\w{0,20}|URL|MaxRetry|Protocol|Proxy|SSL\w{0,20}|ClientOS|Comm"
    r"|Transport|gai)(?:Error|error|Timeout): [^\n]*"
)


def _status(codes: str) -> str:
    """Return the pattern for an answer with one of these HTTP statuses or stores' error codes."""
    return (
        rf"{SAYS}(?:{_BEFORE_A_STATUS}(?:{codes})\b|\b(?:{codes}){_AFTER_A_STATUS})"
        rf"|{RAISED}[^\n]*too many (?:{codes}) error responses"
        rf"|HttpError: [^\n]*, (?:{codes})(?:\n|$)"
        rf"|InvalidResponse: \('Request failed with status code', (?:{codes}),"
        rf"|{ABSEIL}[^\n]*\[HTTP code (?:{codes})\]"
        rf"|{RAISED}(?:[^\n]*\n){{1,3}}ErrorCode:(?:{codes})\b"  # Azure's
    )


ROWS = (
    # A cluster's DNS can fail for a moment, and so can a name be wrong or a cluster be closed off.
    Signature(
        "Name not resolved",
        "network",
        r"gaierror\b|(?:NameResolution|ClientConnectorDNS)Error\b"
        rf"|(?:{_CLIENT}|{SAYS}|ValueError: {UNQUOTED})"  # c10d's store raises that.
        r"(?:Name or service not known|failure in name resolution)",
        "could not look up a server's name",
        advice="Check the name, the cluster's DNS, and that pods may reach that server.",
    ),
    Signature(
        "Certificate refused",
        "network",
        rf"(?:{_CLIENT}|{SAYS})CERTIFICATE_VERIFY_FAILED",
        "does not trust a server's certificate",
        retry=False,
        advice="Add the certificate's authority to the image, or renew the certificate.",
    ),
    Signature(
        "No connection made",
        "network",
        r"(?:ConnectionRefused|(?:New|Endpoint|Proxy)Connection|ClientConnector|Connect|Proxy"
        r"|Connect(?:ion)?Timeout)Error\b|ConnectTimeout\b"
        rf"|{_CLIENT}(?:Failed to establish a new connection|ConnectTimeoutError|ProxyError)"
        rf"|{errno('101|111|112|113', 'Network is unreachable|No route to host')}",
        "could not reach a server",
        advice="Check the address, that the server is up, and that pods may reach it.",
    ),
    # Such as a rollout or reward server, which answers so for any exception in its code.
    Signature(
        "The job's own server failed",
        "network",
        rf"(?=[^\n]*//(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b)(?:{_status('500')})",
        "got an error from a server on its own node",
        advice="Read that server's log: it may have failed on this very request.",
    ),
    Signature(
        "Server busy or failing",
        "network",
        r"(?![^\n]*insufficient_quota)(?:"
        + _status(
            r"408|429|50[0234]|52\d|SlowDown|Throttl\w+|TooManyRequests\w*|RequestLimitExceeded"
            r"|RequestTimeout|InternalError|ServiceUnavailable|ServerBusy|OperationTimedOut"
        )
        + rf"|{SAYS}Please reduce your request rate"
        r"|OSError: [^\n]*AWS Error (?:SLOW_DOWN|SERVICE_UNAVAIL|INTERNAL_FAILURE))",
        "was turned away by a server that is busy or failing",
        retry=True,
        advice="Launch again in a while. If it recurs, ask less of that server or keep a copy.",
    ),
    Signature(
        "Transfer cut short",
        "network",
        r"(?:Read|Write|FS|Server|Socket)Timeout(?:Error)?\b|IncompleteRead|RemoteDisconnected\b"
        r"|(?:ChunkedEncoding|RemoteProtocol|ServerDisconnected|ClientPayload|ResponseStreaming"
        r"|ConnectionClosed|ContentTooShort|RetriesExceeded)Error\b|ReadError: \[Errno 104\]"
        # Python's own reset may as well be that of a pipe to a loader that has died.
        rf"|(?!ConnectionResetError){_CLIENT}(?:Read timed out|Connection (?:aborted|broken|reset))"
        rf"|{SAYS}(?:The read operation timed out|Consistency check failed: file should be)",
        "lost a server in the middle of a request",
        retry=True,
        advice="Launch again. If it recurs, allow that client more time or more attempts.",
    ),
    # A new launch may be given new ones.
    Signature(
        "Credentials expired",
        "permission",
        _status("ExpiredToken\\w*|RequestExpired|RequestTimeTooSkewed")
        + rf"|{SAYS}(?i:(?:token|request|signature) (?:has |is )?expired)"
        r"|(?:CredentialRetrieval|TokenRetrieval|NoCredentials|Refresh)Error\b",
        "has no valid credentials",
        advice="Check the job's credentials, and that they are renewed while it runs.",
    ),
    Signature(
        "Access refused",
        "permission",
        _status(
            r"401|403|AccessDenied\w*|InvalidAccessKeyId|SignatureDoesNotMatch"
            r"|Authorization\w{0,20}Mismatch"
        )
        + r"|(?:GatedRepo|LocalTokenNotFound|DefaultCredentials|PartialCredentials)Error\b"
        r"|OSError: (?:You are trying to access a gated repo|Token is required)"
        r"|(?:Usage|Comm|Authentication)Error: [^\n]*(?i:api.key|permission denied|not logged in)",
        "was refused by a server",
        retry=False,
        advice="Check the name asked for, and give the job a token or a key that may read it.",
    ),
    Signature(
        "Not on the server",
        "missing_file",
        _status("404|410|NoSuchKey|NoSuchBucket|BlobNotFound|ContainerNotFound")
        + r"|(?:Repository|Revision|(?:Remote)?Entry|Dataset)NotFoundError\b",
        "asked a server for what it does not have",
        retry=False,
        advice="Check the name and the revision, and that the job's credentials may see them.",
    ),
    Signature(
        "Offline and not cached",
        "missing_file",
        r"OfflineModeIsEnabled\b|LocalEntryNotFoundError: [^\n]*outgoing traffic has been disabled",
        "is offline, and did not find a file in its cache",
        retry=False,
        advice="Fill the cache first, or unset HF_HUB_OFFLINE.",
    ),
    Signature(
        "Connection failed",
        "network",
        rf"{_CLIENT}|(?:Connection\w{{0,10}}|APITimeout|LocalEntryNotFound|XetDownload)Error\b"
        r"|(?:Read|Write)Error(?:: \[Errno|$)"  # httpx's, and not tarfile's.
        rf"|{SAYS}error occurred while downloading|{ABSEIL}[^\n]*CURL error"
        rf"|{errno('103|104|110', 'CAS service error|AWS Error NETWORK_CONNECTION')}"
        r"|(?:TimeoutError|timeout): (?:timed out|_ssl)|PoolTimeout\b"
        r"|OSError: We couldn't connect to|ValueError: Connection error, and we cannot find"
        # Where `datasets` cannot ask the Hub, it looks on the disk, and complains of that.
        r"|ValueError: Couldn't find cache for "
        r"|FileNotFoundError: [^\n]*Hub either: (?:LocalEntryNotFound|Connection)Error",
        "could not talk to a server",
    ),
)
