-- Times are microseconds since 1970 in UTC. A column of bytes holds JSON in UTF-8 unless noted.
-- An owner's id stands for its namespace and name, and begins the key of everything it owns.

CREATE TABLE namespaces (
    name           {name} PRIMARY KEY,
    settings       {bytes} NOT NULL,
    parent         {name},                  -- whose settings it takes where it has none
    reflect_every  BIGINT,                  -- these two repeat what is in force, for queries
    retain         BIGINT
);

-- What learning has spent. It holds nothing about any user.
CREATE TABLE spending (
    namespace      {name} NOT NULL,
    day            BIGINT NOT NULL,         -- days since 1970 in UTC
    calls          BIGINT NOT NULL,
    input_tokens   BIGINT NOT NULL DEFAULT 0,
    output_tokens  BIGINT NOT NULL DEFAULT 0,
    cached_tokens  BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (namespace, day)
);

CREATE TABLE owners (
    id                 {identity},
    namespace          {name} NOT NULL,
    kind               {name} NOT NULL,     -- 'user' or 'notebook'
    name               {name} NOT NULL,
    epoch              BIGINT NOT NULL,     -- random; a new one voids caches and work in flight
    last_conversation  BIGINT NOT NULL DEFAULT 0,
    last_entry         BIGINT NOT NULL DEFAULT 0,
    created_at         BIGINT NOT NULL,
    UNIQUE (namespace, kind, name)
);

CREATE TABLE conversations (
    owner          BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    number         BIGINT NOT NULL,
    id             {name} NOT NULL,
    budget         BIGINT NOT NULL,
    learn          INTEGER NOT NULL,
    metadata       {bytes} NOT NULL,
    notebooks      {bytes},
    retain         BIGINT,                    -- NULL follows the namespace; 0 is for ever
    forked_from    BIGINT,
    created_at     BIGINT NOT NULL,
    updated_at     BIGINT NOT NULL,
    ended_at       BIGINT,
    last_seq       BIGINT NOT NULL DEFAULT 0,
    last_turn      BIGINT NOT NULL DEFAULT 0,
    last_front     BIGINT NOT NULL DEFAULT 0,
    agent          {name},                    -- repeats the last front's
    tokens         BIGINT NOT NULL DEFAULT 0, -- the estimated size of the log
    folded_seq     BIGINT NOT NULL DEFAULT 0, -- how far the profile has taken it in
    reflected_seq  BIGINT NOT NULL DEFAULT 0, -- and how far reflection has
    lease_token    BIGINT,
    lease_until    BIGINT,
    PRIMARY KEY (owner, number),
    UNIQUE (owner, id)
);

CREATE INDEX conversations_retained ON conversations (owner, number) WHERE retain > 0;

-- The frozen front of the prompt. A refresh or a handoff adds a row.
CREATE TABLE fronts (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    after_seq     BIGINT NOT NULL DEFAULT 0,
    agent         {name},
    handoff_seq   BIGINT,                   -- where this agent took over, if it did
    speech_seq    BIGINT NOT NULL,          -- up to here it is shown only speech,
    hidden_seq    BIGINT NOT NULL,          -- and up to here nothing
    system        {bytes} NOT NULL,
    briefing      {bytes} NOT NULL,         -- lines, each with the place that it came from
    examples      {bytes} NOT NULL,
    PRIMARY KEY (owner, conversation, number),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);

-- The log. Only forgetting rewrites a body.
CREATE TABLE messages (
    owner          BIGINT NOT NULL,
    conversation   BIGINT NOT NULL,
    seq            BIGINT NOT NULL,
    id             {name} NOT NULL,
    role           {name} NOT NULL,
    agent          {name},
    created_at     BIGINT NOT NULL,
    turn           BIGINT NOT NULL,         -- the latest turn when it was stored
    in_turn        INTEGER NOT NULL,        -- written by that turn, not appended beside it
    tokens_before  BIGINT NOT NULL,
    visible        INTEGER NOT NULL,        -- belongs in a transcript
    learn          INTEGER NOT NULL,        -- 1 if newly said and not opted out; 2 if only for recall
    quotes         INTEGER NOT NULL,        -- a tool's result that holds recalled text
    origin         BIGINT,                  -- for a copy, the conversation and seq of its original
    origin_seq     BIGINT,
    correction     BIGINT NOT NULL DEFAULT 0, -- the one in force
    entry          BIGINT,                  -- its row in entries
    body           {bytes} NOT NULL,
    PRIMARY KEY (owner, conversation, seq),
    UNIQUE (owner, conversation, id),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE INDEX messages_by_origin ON messages (owner, origin, origin_seq) WHERE origin IS NOT NULL;
CREATE INDEX messages_that_quote ON messages (owner) WHERE quotes = 1;

CREATE TABLE corrections (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    seq           BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    created_at    BIGINT NOT NULL,
    visible       INTEGER NOT NULL,
    body          {bytes},                  -- NULL retracts the message
    PRIMARY KEY (owner, conversation, seq, number),
    FOREIGN KEY (owner, conversation, seq)
        REFERENCES messages ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE TABLE turns (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    key           {name},
    input_digest  {bytes},                  -- raw; tells a retry from a conflict
    input_seqs    {bytes} NOT NULL,         -- some may have been in the log before it began
    input_seq     BIGINT,                   -- the last of them
    first_seq     BIGINT NOT NULL,          -- where its own writes begin
    answer_seq    BIGINT,                   -- NULL until it is finished
    front         BIGINT NOT NULL,
    started_at    BIGINT NOT NULL,
    pins          {bytes},                  -- its summary, state and recall, by number
    PRIMARY KEY (owner, conversation, number),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE UNIQUE INDEX turns_by_key ON turns (owner, conversation, key) WHERE key IS NOT NULL;
CREATE INDEX turns_unfinished ON turns (started_at) WHERE answer_seq IS NULL;

CREATE TABLE steps (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    turn          BIGINT NOT NULL,
    name          {name} NOT NULL,
    key           {name} NOT NULL,          -- given to idempotent APIs
    started_at    BIGINT,                   -- NULL once it is cleared for another try
    finished_at   BIGINT,                   -- NULL while its outcome is unknown
    result        {bytes},
    PRIMARY KEY (owner, conversation, turn, name),
    FOREIGN KEY (owner, conversation, turn) REFERENCES turns ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE TABLE states (
    owner         BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    conversation  BIGINT NOT NULL,          -- 0 for the user's own state
    version       BIGINT NOT NULL,
    source        BIGINT,                   -- the conversation in which it was written,
    after_seq     BIGINT NOT NULL,          -- the last message before that write,
    turn          BIGINT,                   -- and the turn, if one made the change
    created_at    BIGINT NOT NULL,
    body          {bytes} NOT NULL,
    PRIMARY KEY (owner, conversation, version)
);

-- Each takes the place of the one before, which is kept to explain the turns that used it.
CREATE TABLE summaries (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    through_seq   BIGINT NOT NULL,
    window_seq    BIGINT NOT NULL,          -- where the verbatim window begins beside it
    at_once       INTEGER NOT NULL,         -- adopted even while the one before leaves room
    created_at    BIGINT NOT NULL,
    body          {bytes} NOT NULL,
    PRIMARY KEY (owner, conversation, number),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE TABLE reflections (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    after_seq     BIGINT NOT NULL,
    through_seq   BIGINT NOT NULL,
    created_at    BIGINT NOT NULL,
    body          {bytes} NOT NULL,
    PRIMARY KEY (owner, conversation, number),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE TABLE profiles (
    owner         BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    version       BIGINT NOT NULL,
    conversation  BIGINT,                   -- what was folded in; NULL if the application set it
    after_seq     BIGINT,
    through_seq   BIGINT,
    as_of         BIGINT NOT NULL,          -- the time of the latest speech in it
    created_at    BIGINT NOT NULL,
    body          {bytes} NOT NULL,
    PRIMARY KEY (owner, version)
);

CREATE TABLE notes (
    owner          BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    id             {name} NOT NULL,
    kind           {name} NOT NULL,
    created_at     BIGINT NOT NULL,
    superseded_by  {name},
    entry          BIGINT,                  -- its row in entries; NULL while it is superseded
    PRIMARY KEY (owner, id)
);

-- Each time that a note was stated. The first gives its words, so when that one is forgotten, the
-- note lives on in the words of the next.
CREATE TABLE statements (
    owner         BIGINT NOT NULL,
    note          {name} NOT NULL,
    number        BIGINT NOT NULL,
    source_owner  BIGINT,                   -- whose talk it came from; NULL if the application made it
    conversation  BIGINT,
    reflection    BIGINT,                   -- 0 if a turn made it
    as_of         BIGINT NOT NULL,          -- the time of the latest message that it cites
    body          {bytes} NOT NULL,         -- its words, and the messages that it cites
    PRIMARY KEY (owner, note, number),
    FOREIGN KEY (owner, note) REFERENCES notes ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE INDEX statements_by_source ON statements (source_owner, conversation);

-- What the search index loads: a row for each message or note that can be recalled.
CREATE TABLE entries (
    owner         BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    number        BIGINT NOT NULL,
    replaces      BIGINT,                   -- a retired entry, which loaded indexes must drop
    conversation  BIGINT,
    seq           BIGINT,
    note          {name},
    created_at    BIGINT NOT NULL,
    role          {name},
    speaker       {bytes},
    terms_by      {name} NOT NULL,
    terms         {bytes},                  -- raw 32-bit hashes; NULL if there is nothing to find
    PRIMARY KEY (owner, number)
){clustered};

CREATE INDEX entries_by_time ON entries (owner, created_at, number) WHERE role = 'user';

CREATE TABLE vectors (
    owner     BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    producer  {name} NOT NULL,
    entry     BIGINT NOT NULL,
    vector    {bytes} NOT NULL,             -- raw signed bytes
    PRIMARY KEY (owner, producer, entry)
){clustered};

-- "Work of this kind is due." A row commits with the messages that make it so.
CREATE TABLE work (
    owner         BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    kind          {name} NOT NULL,
    conversation  BIGINT NOT NULL,          -- 0 for work on the owner as a whole
    due_at        BIGINT NOT NULL,
    next_at       BIGINT NOT NULL,          -- its place in the queue, which back-off moves
    attempts      BIGINT NOT NULL DEFAULT 0,
    failed_at     BIGINT,
    error         {bytes},
    lease_token   BIGINT,
    lease_until   BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, kind, conversation)
);

CREATE INDEX work_in_order ON work (kind, next_at);
