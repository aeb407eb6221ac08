-- only: PostgreSQL
-- While most users have one conversation, the planner takes any index that begins with the owner to
-- be as good as the primary key. It would go through this one, and all of a user's conversations,
-- to find one by its number. In this order it cannot.
ALTER TABLE conversations
    DROP CONSTRAINT IF EXISTS conversations_owner_id_key,
    ADD UNIQUE (id, owner);
