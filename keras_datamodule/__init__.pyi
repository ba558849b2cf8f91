from . import testing as testing
from .errors import DataError as DataError
from .evaluation.cross_validation import cross_validate as cross_validate
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.predict import predict as predict
from .features.categorical import Categorical as Categorical
from .features.numeric import Numeric as Numeric
from .features.raw import Raw as Raw
from .features.sparse import Sparse as Sparse
from .features.text import Text as Text
from .kind import Batch as Batch
from .kind import Examples as Examples
from .kind import Kind as Kind
from .kind import Ragged as Ragged
from .kind import Report as Report
from .kind import Task as Task
from .kinds.interactions.module import InteractionDataModule as InteractionDataModule
from .kinds.ranking.module import RankingDataModule as RankingDataModule
from .kinds.records.module import RecordDataModule as RecordDataModule
from .kinds.text.chat_module import ChatDataModule as ChatDataModule
from .kinds.text.classification import TextDataModule as TextDataModule
from .kinds.text.language_model import LanguageModelDataModule as LanguageModelDataModule
from .kinds.text.masked_module import MaskedLanguageModelDataModule as MaskedLanguageModelDataModule
from .kinds.text.parallel import ParallelTextDataModule as ParallelTextDataModule
from .kinds.text.tagging_module import TaggingDataModule as TaggingDataModule
from .kinds.timeseries.module import TimeSeriesDataModule as TimeSeriesDataModule
from .kinds.timeseries.window_module import WindowDataModule as WindowDataModule
from .module.base import DataModule as DataModule
from .module.loading import load as load
from .readers.files.sources import Mixture as Mixture
from .readers.limits import Limits as Limits
from .training import metrics as metrics
from .training.fit import fit as fit
from .training.profiling import DataProfiler as DataProfiler

__version__: str
__all__: list[str]
