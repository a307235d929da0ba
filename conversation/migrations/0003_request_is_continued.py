from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("matrix_conversation", "0002_cache_usage"),
    ]

    operations = [
        # With a constant default, PostgreSQL neither rewrites nor scans the table, and 0.1.0's INSERT still works.
        migrations.AddField(
            model_name="request",
            name="is_continued",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
