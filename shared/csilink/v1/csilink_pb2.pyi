from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SampleStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SAMPLE_STATUS_OK: _ClassVar[SampleStatus]
    SAMPLE_STATUS_DOWNLINK_ZERO: _ClassVar[SampleStatus]
    SAMPLE_STATUS_DOWNLINK_NOT_FINITE: _ClassVar[SampleStatus]
    SAMPLE_STATUS_UPLINK_ZERO: _ClassVar[SampleStatus]
    SAMPLE_STATUS_UPLINK_NOT_FINITE: _ClassVar[SampleStatus]
    SAMPLE_STATUS_DOWNLINK_UNUSABLE: _ClassVar[SampleStatus]
    SAMPLE_STATUS_LAYER_WITHOUT_POWER: _ClassVar[SampleStatus]
    SAMPLE_STATUS_REPORT_LOST: _ClassVar[SampleStatus]
    SAMPLE_STATUS_SNR_INVALID: _ClassVar[SampleStatus]
SAMPLE_STATUS_OK: SampleStatus
SAMPLE_STATUS_DOWNLINK_ZERO: SampleStatus
SAMPLE_STATUS_DOWNLINK_NOT_FINITE: SampleStatus
SAMPLE_STATUS_UPLINK_ZERO: SampleStatus
SAMPLE_STATUS_UPLINK_NOT_FINITE: SampleStatus
SAMPLE_STATUS_DOWNLINK_UNUSABLE: SampleStatus
SAMPLE_STATUS_LAYER_WITHOUT_POWER: SampleStatus
SAMPLE_STATUS_REPORT_LOST: SampleStatus
SAMPLE_STATUS_SNR_INVALID: SampleStatus

class Tensor(_message.Message):
    __slots__ = ("shape", "data")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Cell(_message.Message):
    __slots__ = ("rows", "columns", "polarisations", "row_spacing", "column_spacing", "downlink_hz", "uplink_hz", "subband_hz", "layers", "carrier_ratio", "port_phase_deg", "port_elements", "tilt_deg", "subcarrier_hz")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    POLARISATIONS_FIELD_NUMBER: _ClassVar[int]
    ROW_SPACING_FIELD_NUMBER: _ClassVar[int]
    COLUMN_SPACING_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_HZ_FIELD_NUMBER: _ClassVar[int]
    UPLINK_HZ_FIELD_NUMBER: _ClassVar[int]
    SUBBAND_HZ_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    CARRIER_RATIO_FIELD_NUMBER: _ClassVar[int]
    PORT_PHASE_DEG_FIELD_NUMBER: _ClassVar[int]
    PORT_ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    TILT_DEG_FIELD_NUMBER: _ClassVar[int]
    SUBCARRIER_HZ_FIELD_NUMBER: _ClassVar[int]
    rows: int
    columns: int
    polarisations: int
    row_spacing: float
    column_spacing: float
    downlink_hz: float
    uplink_hz: float
    subband_hz: _containers.RepeatedScalarFieldContainer[float]
    layers: int
    carrier_ratio: float
    port_phase_deg: _containers.RepeatedScalarFieldContainer[float]
    port_elements: int
    tilt_deg: float
    subcarrier_hz: float
    def __init__(self, rows: _Optional[int] = ..., columns: _Optional[int] = ..., polarisations: _Optional[int] = ..., row_spacing: _Optional[float] = ..., column_spacing: _Optional[float] = ..., downlink_hz: _Optional[float] = ..., uplink_hz: _Optional[float] = ..., subband_hz: _Optional[_Iterable[float]] = ..., layers: _Optional[int] = ..., carrier_ratio: _Optional[float] = ..., port_phase_deg: _Optional[_Iterable[float]] = ..., port_elements: _Optional[int] = ..., tilt_deg: _Optional[float] = ..., subcarrier_hz: _Optional[float] = ...) -> None: ...

class Stream(_message.Message):
    __slots__ = ("id", "ahead", "restart", "lost", "batch_samples", "user_ids", "period")
    ID_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    BATCH_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    USER_IDS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    ahead: int
    restart: _containers.RepeatedScalarFieldContainer[int]
    lost: _containers.RepeatedScalarFieldContainer[int]
    batch_samples: int
    user_ids: _containers.RepeatedScalarFieldContainer[int]
    period: int
    def __init__(self, id: _Optional[bytes] = ..., ahead: _Optional[int] = ..., restart: _Optional[_Iterable[int]] = ..., lost: _Optional[_Iterable[int]] = ..., batch_samples: _Optional[int] = ..., user_ids: _Optional[_Iterable[int]] = ..., period: _Optional[int] = ...) -> None: ...

class Payload(_message.Message):
    __slots__ = ("codec", "cell", "fingerprint", "samples", "data", "unusable", "rank", "auto_rank", "stream_id", "number", "lost", "batch_samples", "user_ids", "sequence_numbers", "max_bits")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    UNUSABLE_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    AUTO_RANK_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    BATCH_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    USER_IDS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    MAX_BITS_FIELD_NUMBER: _ClassVar[int]
    codec: str
    cell: Cell
    fingerprint: str
    samples: int
    data: bytes
    unusable: _containers.RepeatedScalarFieldContainer[int]
    rank: int
    auto_rank: bool
    stream_id: bytes
    number: int
    lost: _containers.RepeatedScalarFieldContainer[int]
    batch_samples: int
    user_ids: _containers.RepeatedScalarFieldContainer[int]
    sequence_numbers: _containers.RepeatedScalarFieldContainer[int]
    max_bits: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, codec: _Optional[str] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., fingerprint: _Optional[str] = ..., samples: _Optional[int] = ..., data: _Optional[bytes] = ..., unusable: _Optional[_Iterable[int]] = ..., rank: _Optional[int] = ..., auto_rank: _Optional[bool] = ..., stream_id: _Optional[bytes] = ..., number: _Optional[int] = ..., lost: _Optional[_Iterable[int]] = ..., batch_samples: _Optional[int] = ..., user_ids: _Optional[_Iterable[int]] = ..., sequence_numbers: _Optional[_Iterable[int]] = ..., max_bits: _Optional[_Iterable[int]] = ...) -> None: ...

class StageTime(_message.Message):
    __slots__ = ("stage", "seconds")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    stage: str
    seconds: float
    def __init__(self, stage: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class CodecInfo(_message.Message):
    __slots__ = ("name", "bits", "uses_uplink", "cell", "fingerprint", "pilot_ports", "layers", "stream_fingerprint")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    USES_UPLINK_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    PILOT_PORTS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    STREAM_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    name: str
    bits: int
    uses_uplink: bool
    cell: Cell
    fingerprint: str
    pilot_ports: int
    layers: int
    stream_fingerprint: str
    def __init__(self, name: _Optional[str] = ..., bits: _Optional[int] = ..., uses_uplink: _Optional[bool] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., fingerprint: _Optional[str] = ..., pilot_ports: _Optional[int] = ..., layers: _Optional[int] = ..., stream_fingerprint: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_samples", "max_message_bytes", "max_ue_antennas", "stream_bytes")
    MAX_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_UE_ANTENNAS_FIELD_NUMBER: _ClassVar[int]
    STREAM_BYTES_FIELD_NUMBER: _ClassVar[int]
    max_samples: int
    max_message_bytes: int
    max_ue_antennas: int
    stream_bytes: int
    def __init__(self, max_samples: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., max_ue_antennas: _Optional[int] = ..., stream_bytes: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("codec", "cell", "rank", "auto_rank")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    AUTO_RANK_FIELD_NUMBER: _ClassVar[int]
    codec: str
    cell: Cell
    rank: int
    auto_rank: bool
    def __init__(self, codec: _Optional[str] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., rank: _Optional[int] = ..., auto_rank: _Optional[bool] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("codecs", "limits")
    CODECS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    codecs: _containers.RepeatedCompositeFieldContainer[CodecInfo]
    limits: Limits
    def __init__(self, codecs: _Optional[_Iterable[_Union[CodecInfo, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class SoundRequest(_message.Message):
    __slots__ = ("codec", "cell", "uplink", "expendable", "sounding_id", "batch_samples")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    UPLINK_FIELD_NUMBER: _ClassVar[int]
    EXPENDABLE_FIELD_NUMBER: _ClassVar[int]
    SOUNDING_ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    codec: str
    cell: Cell
    uplink: Tensor
    expendable: bool
    sounding_id: bytes
    batch_samples: int
    def __init__(self, codec: _Optional[str] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., uplink: _Optional[_Union[Tensor, _Mapping]] = ..., expendable: _Optional[bool] = ..., sounding_id: _Optional[bytes] = ..., batch_samples: _Optional[int] = ...) -> None: ...

class SoundResponse(_message.Message):
    __slots__ = ("sounding_id", "cell", "status", "stages", "pilots")
    SOUNDING_ID_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    PILOTS_FIELD_NUMBER: _ClassVar[int]
    sounding_id: bytes
    cell: Cell
    status: _containers.RepeatedScalarFieldContainer[SampleStatus]
    stages: _containers.RepeatedCompositeFieldContainer[StageTime]
    pilots: Tensor
    def __init__(self, sounding_id: _Optional[bytes] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., status: _Optional[_Iterable[_Union[SampleStatus, str]]] = ..., stages: _Optional[_Iterable[_Union[StageTime, _Mapping]]] = ..., pilots: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("codec", "cell", "downlink", "sounding_id", "tdd", "sounding_pending", "rank", "auto_rank", "snr_db", "stream", "max_bits")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_FIELD_NUMBER: _ClassVar[int]
    SOUNDING_ID_FIELD_NUMBER: _ClassVar[int]
    TDD_FIELD_NUMBER: _ClassVar[int]
    SOUNDING_PENDING_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    AUTO_RANK_FIELD_NUMBER: _ClassVar[int]
    SNR_DB_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    MAX_BITS_FIELD_NUMBER: _ClassVar[int]
    codec: str
    cell: Cell
    downlink: Tensor
    sounding_id: bytes
    tdd: bool
    sounding_pending: bool
    rank: int
    auto_rank: bool
    snr_db: _containers.RepeatedScalarFieldContainer[float]
    stream: Stream
    max_bits: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, codec: _Optional[str] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., downlink: _Optional[_Union[Tensor, _Mapping]] = ..., sounding_id: _Optional[bytes] = ..., tdd: _Optional[bool] = ..., sounding_pending: _Optional[bool] = ..., rank: _Optional[int] = ..., auto_rank: _Optional[bool] = ..., snr_db: _Optional[_Iterable[float]] = ..., stream: _Optional[_Union[Stream, _Mapping]] = ..., max_bits: _Optional[_Iterable[int]] = ...) -> None: ...

class ReportResponse(_message.Message):
    __slots__ = ("precoder", "payload", "sgcs", "status", "stages", "bits", "lengths", "rank", "cqi", "is_independent", "report_count")
    PRECODER_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SGCS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    CQI_FIELD_NUMBER: _ClassVar[int]
    IS_INDEPENDENT_FIELD_NUMBER: _ClassVar[int]
    REPORT_COUNT_FIELD_NUMBER: _ClassVar[int]
    precoder: Tensor
    payload: Payload
    sgcs: _containers.RepeatedScalarFieldContainer[float]
    status: _containers.RepeatedScalarFieldContainer[SampleStatus]
    stages: _containers.RepeatedCompositeFieldContainer[StageTime]
    bits: int
    lengths: _containers.RepeatedScalarFieldContainer[int]
    rank: _containers.RepeatedScalarFieldContainer[int]
    cqi: _containers.RepeatedScalarFieldContainer[int]
    is_independent: _containers.RepeatedScalarFieldContainer[bool]
    report_count: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, precoder: _Optional[_Union[Tensor, _Mapping]] = ..., payload: _Optional[_Union[Payload, _Mapping]] = ..., sgcs: _Optional[_Iterable[float]] = ..., status: _Optional[_Iterable[_Union[SampleStatus, str]]] = ..., stages: _Optional[_Iterable[_Union[StageTime, _Mapping]]] = ..., bits: _Optional[int] = ..., lengths: _Optional[_Iterable[int]] = ..., rank: _Optional[_Iterable[int]] = ..., cqi: _Optional[_Iterable[int]] = ..., is_independent: _Optional[_Iterable[bool]] = ..., report_count: _Optional[_Iterable[int]] = ...) -> None: ...

class FeedbackRequest(_message.Message):
    __slots__ = ("payload", "sounding_id", "sounding_pending")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SOUNDING_ID_FIELD_NUMBER: _ClassVar[int]
    SOUNDING_PENDING_FIELD_NUMBER: _ClassVar[int]
    payload: Payload
    sounding_id: bytes
    sounding_pending: bool
    def __init__(self, payload: _Optional[_Union[Payload, _Mapping]] = ..., sounding_id: _Optional[bytes] = ..., sounding_pending: _Optional[bool] = ...) -> None: ...

class FeedbackResponse(_message.Message):
    __slots__ = ("precoder", "status", "stages", "elapsed_seconds")
    PRECODER_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    precoder: Tensor
    status: _containers.RepeatedScalarFieldContainer[SampleStatus]
    stages: _containers.RepeatedCompositeFieldContainer[StageTime]
    elapsed_seconds: float
    def __init__(self, precoder: _Optional[_Union[Tensor, _Mapping]] = ..., status: _Optional[_Iterable[_Union[SampleStatus, str]]] = ..., stages: _Optional[_Iterable[_Union[StageTime, _Mapping]]] = ..., elapsed_seconds: _Optional[float] = ...) -> None: ...

class EncodeRequest(_message.Message):
    __slots__ = ("codec", "cell", "downlink", "rank", "auto_rank", "snr_db", "stream", "max_bits")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    AUTO_RANK_FIELD_NUMBER: _ClassVar[int]
    SNR_DB_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    MAX_BITS_FIELD_NUMBER: _ClassVar[int]
    codec: str
    cell: Cell
    downlink: Tensor
    rank: int
    auto_rank: bool
    snr_db: _containers.RepeatedScalarFieldContainer[float]
    stream: Stream
    max_bits: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, codec: _Optional[str] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., downlink: _Optional[_Union[Tensor, _Mapping]] = ..., rank: _Optional[int] = ..., auto_rank: _Optional[bool] = ..., snr_db: _Optional[_Iterable[float]] = ..., stream: _Optional[_Union[Stream, _Mapping]] = ..., max_bits: _Optional[_Iterable[int]] = ...) -> None: ...

class EncodeResponse(_message.Message):
    __slots__ = ("payload", "status", "stages", "bits", "lengths", "cqi", "is_independent", "report_count")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    CQI_FIELD_NUMBER: _ClassVar[int]
    IS_INDEPENDENT_FIELD_NUMBER: _ClassVar[int]
    REPORT_COUNT_FIELD_NUMBER: _ClassVar[int]
    payload: Payload
    status: _containers.RepeatedScalarFieldContainer[SampleStatus]
    stages: _containers.RepeatedCompositeFieldContainer[StageTime]
    bits: int
    lengths: _containers.RepeatedScalarFieldContainer[int]
    cqi: _containers.RepeatedScalarFieldContainer[int]
    is_independent: _containers.RepeatedScalarFieldContainer[bool]
    report_count: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, payload: _Optional[_Union[Payload, _Mapping]] = ..., status: _Optional[_Iterable[_Union[SampleStatus, str]]] = ..., stages: _Optional[_Iterable[_Union[StageTime, _Mapping]]] = ..., bits: _Optional[int] = ..., lengths: _Optional[_Iterable[int]] = ..., cqi: _Optional[_Iterable[int]] = ..., is_independent: _Optional[_Iterable[bool]] = ..., report_count: _Optional[_Iterable[int]] = ...) -> None: ...

class DecodeRequest(_message.Message):
    __slots__ = ("payload", "uplink")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    UPLINK_FIELD_NUMBER: _ClassVar[int]
    payload: Payload
    uplink: Tensor
    def __init__(self, payload: _Optional[_Union[Payload, _Mapping]] = ..., uplink: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class DecodeResponse(_message.Message):
    __slots__ = ("precoder", "cell", "status", "stages")
    PRECODER_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    precoder: Tensor
    cell: Cell
    status: _containers.RepeatedScalarFieldContainer[SampleStatus]
    stages: _containers.RepeatedCompositeFieldContainer[StageTime]
    def __init__(self, precoder: _Optional[_Union[Tensor, _Mapping]] = ..., cell: _Optional[_Union[Cell, _Mapping]] = ..., status: _Optional[_Iterable[_Union[SampleStatus, str]]] = ..., stages: _Optional[_Iterable[_Union[StageTime, _Mapping]]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("sounding_ids",)
    SOUNDING_IDS_FIELD_NUMBER: _ClassVar[int]
    sounding_ids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, sounding_ids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReleaseUsersRequest(_message.Message):
    __slots__ = ("stream_id", "user_ids")
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    USER_IDS_FIELD_NUMBER: _ClassVar[int]
    stream_id: bytes
    user_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, stream_id: _Optional[bytes] = ..., user_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ReleaseUsersResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CloseStreamRequest(_message.Message):
    __slots__ = ("stream_id",)
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    stream_id: bytes
    def __init__(self, stream_id: _Optional[bytes] = ...) -> None: ...

class CloseStreamResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
